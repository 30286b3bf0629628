# No image is published. Build the Dockerfile's `head` target, push it, and name it here.
image: ""
imagePullSecrets: []

# The address at which people open kvdash. Without it, they use `kubectl port-forward`.
url: ""
# Further variables of docs/configuration.md, as in a container's `env`.
env: []

discovery:
  # The namespaces whose pods kvdash may list. None for all. Give its source the same ones.
  namespaces: []
  # Whether it may list nodes, whose labels tell a pod's card.
  nodes: true
  # Whether it may get the ConfigMaps from which a pod takes its script, its config file or its variables.
  configMaps: true

storage:
  size: 10Gi
  className: ""

resources:
  requests: {cpu: 500m, memory: 1Gi}
nodeSelector: {}
tolerations: []
