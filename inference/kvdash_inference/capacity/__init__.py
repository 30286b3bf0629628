"""What every engine's sizing shares: a model's shape and weights, the settings, and a check's result."""
