{{- define "kvdash.labels" -}}
app.kubernetes.io/name: kvdash
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}
