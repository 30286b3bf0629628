"""The engine on the CPU, against llama.cpp, transformers and the machine's roofline."""
