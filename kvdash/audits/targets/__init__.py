"""Reads the fleet and its history into the plain values that the rules take."""
