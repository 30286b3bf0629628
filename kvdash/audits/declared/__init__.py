"""Audits as people write them down: in a form, a request's body or a fleet file. Nothing here imports Django."""
