"""Checks, diagnoses, searches and replays."""
