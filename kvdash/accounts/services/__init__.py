"""The one place that changes users, tokens and the activity log."""
