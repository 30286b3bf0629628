from django.dispatch import Signal

occupancy_sampled = Signal()
"""Sent by each worker about every five seconds with `replicas`: those that it serves, `occupancy` up to date.

Receivers run on a thread that may use the database. What they raise is logged, and stops nothing.
"""
