"""Hosts, the deployments that run on them, and the /v1 gateway in front."""
