"""SGLang: how it sizes its pools, its flags, its start-up lines and its metrics."""
