"""The one place that changes the fleet's state."""
