"""Sources, such as a Kubernetes cluster, with which watched servers come and go."""
