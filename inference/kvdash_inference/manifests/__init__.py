"""The servers that Kubernetes resources, Helm values and compose files start, and edits to them."""
