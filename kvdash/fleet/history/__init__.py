"""What deployments and watched servers did over time: sampled, rolled up, expired and read back."""
