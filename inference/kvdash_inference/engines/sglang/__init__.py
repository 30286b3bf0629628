"""SGLang: its flags, its start-up lines and its metrics."""
