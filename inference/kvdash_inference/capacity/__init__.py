"""What every engine's sizing shares: a model's shape and weights, settings, and the result."""
