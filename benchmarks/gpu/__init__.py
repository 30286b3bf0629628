"""The GPU tests and benchmarks. They need only the engine's libraries and pytest."""
