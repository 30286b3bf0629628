"""What a running server says of itself, in terms that every engine shares."""
