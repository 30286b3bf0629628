apiVersion: v2
name: kvdash
description: kvdash in one pod, with the read-only rights to discover a cluster's inference servers.
type: application
version: 0.2.0
appVersion: 0.2.0
