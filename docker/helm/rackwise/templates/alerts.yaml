{{- if .Values.monitoring.prometheusRule }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml .Values.monitoring.labels | nindent 4 }}
spec: {{- include "rackwise.monitoringFile" (list . "alerts.yaml") | nindent 2 }}
{{- end }}
