"""OpenAI's API in front of every deployment. Tokens pass through by HTTP, untouched."""
