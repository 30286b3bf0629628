"""Users, roles, tokens and the activity log."""
