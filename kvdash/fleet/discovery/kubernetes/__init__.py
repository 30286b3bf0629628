"""Pods as a Kubernetes API server lists them."""
