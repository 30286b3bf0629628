"""What all readers of users' files share: text from bytes, tables and YAML."""
