"""Other engines: vLLM's rules by version, start-up logs, command lines and metrics."""
