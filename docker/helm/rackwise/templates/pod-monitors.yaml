{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml .Values.monitoring.labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}
  podMetricsEndpoints:
    - port: admin
      authorization:
        credentials: {name: {{ include "rackwise.tokenSecret" . }}, key: read-token}
      # The alerts and the dashboard look for this job.
      relabelings:
        - {action: replace, targetLabel: job, replacement: rackwise}
      {{- if .Values.tls.secret }}
      scheme: https
      tlsConfig:
        serverName: {{ .Release.Name }}
        ca:
          secret: {name: {{ .Values.tls.secret }}, key: ca.crt}
        {{- with .Values.tls.clientSecret }}
        cert:
          secret: {name: {{ . }}, key: tls.crt}
        keySecret: {name: {{ . }}, key: tls.key}
        {{- end }}
      {{- end }}
{{- if .Values.bridge.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}-bridge
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml .Values.monitoring.labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}-bridge
  podMetricsEndpoints:
    - port: health
      relabelings:
        - {action: replace, targetLabel: job, replacement: rackwise-bridge}
{{- end }}
{{- end }}
