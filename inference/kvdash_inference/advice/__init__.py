"""A check for any engine, its remedies, diagnoses and the search for set-ups."""
