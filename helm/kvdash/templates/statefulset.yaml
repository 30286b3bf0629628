# One pod, with its database on a volume. As a StatefulSet it keeps its name, and never runs twice.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "kvdash.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}
  selector:
    matchLabels: {{- include "kvdash.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kvdash.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      # A Service named kvdash would otherwise set KVDASH_PORT and others.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kvdash
          image: {{ required "Set image to your build of the Dockerfile's head target." .Values.image | quote }}
          args: [up, --host, 0.0.0.0]
          env:
            - {name: KVDASH_HOME, value: /data/kvdash}
            - {name: KVDASH_ALLOWED_HOSTS, value: "{{ .Release.Name }},{{ .Release.Name }}.{{ .Release.Namespace }}.svc"}
            - {name: KVDASH_URL, value: {{ .Values.url | default "http://127.0.0.1:8000" | quote }}}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            # The kubelet would send the pod's address as the host, which kvdash does not accept.
            httpGet: {path: /healthz, port: http, httpHeaders: [{name: Host, value: localhost}]}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size | quote }}}
