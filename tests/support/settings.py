"""The project's settings, with all state in a scratch folder."""
