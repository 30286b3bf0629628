{{- /* The namespace is in the name, since a cluster-wide name must differ between releases. */ -}}
{{- $name := printf "%s-%s" .Release.Namespace .Release.Name -}}

{{- define "kvdash.podRules" }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- if .Values.discovery.configMaps }}
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  {{- end }}
{{- end -}}

{{- define "kvdash.subjects" }}
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
{{- if or .Values.discovery.nodes (not .Values.discovery.namespaces) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  {{- if not .Values.discovery.namespaces }}{{ include "kvdash.podRules" . }}{{ end }}
  {{- if .Values.discovery.nodes }}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{- include "kvdash.subjects" . }}
{{- end }}
{{- range .Values.discovery.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ . | quote }}
rules: {{- include "kvdash.podRules" $ }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ . | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{- include "kvdash.subjects" $ }}
{{- end }}
