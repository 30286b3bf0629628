"""Scripts that maintain the project's generated files."""
