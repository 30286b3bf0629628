"""What runs on a host: its report, its engines, and the loop that keeps them as the database says."""
