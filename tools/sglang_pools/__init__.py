"""Runs a release of SGLang without a GPU, until it has sized its pools."""
