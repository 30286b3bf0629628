from django.dispatch import Signal

access_changed = Signal()
"""Sent with `user_id` and `token_id`, one of them None, once a revocation, a sign-out or a change of role is stored.

Connections opened with that token, or by that user, must be closed.
"""
