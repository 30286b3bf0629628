"""OpenAI's API, health and metrics over one engine."""
