"""A check for either engine, its remedies, diagnoses and the search for set-ups."""
