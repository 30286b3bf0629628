"""One file a format. Each has `declarations(document, bundle)`, and a line in `registry.py`."""
