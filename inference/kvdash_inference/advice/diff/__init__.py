"""What a rollout will do: a check of each server of a manifest, beside those of the one before it."""
