"""Start-up logs of any engine: cleaned of what pastes do to them, and matched against its known lines."""
