"""What runs on a host: its report, its engines, and the loop that reconciles them."""
