"""Holds an answer to a JSON schema or a call format, token by token, through llguidance."""
