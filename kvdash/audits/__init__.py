"""Schedules, findings, alerts and notifications."""
