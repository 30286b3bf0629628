"""Audits as people write them, in a form, a request or a fleet file. Nothing here needs Django."""
