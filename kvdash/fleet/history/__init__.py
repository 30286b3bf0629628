"""What workloads did over time: sampled, rolled up, expired and read back."""
