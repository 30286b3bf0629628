"""TensorRT-LLM: its flags and its start-up lines."""
