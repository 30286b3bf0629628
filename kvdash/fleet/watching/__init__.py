"""Other people's vLLM and SGLang servers, read through what they expose."""
