"""Start-up logs of any engine: cleaned of the damage of pasting, and matched to known lines."""
