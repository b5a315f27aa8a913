{{- $replicas := dict .Release.Name .Values.server.replicas }}
{{- if .Values.bridge.enabled }}
{{- $_ := set $replicas (print .Release.Name "-bridge") .Values.bridge.replicas }}
{{- end }}
{{- range $name, $count := $replicas }}
{{- if gt (int $count) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
{{- end }}
{{- end }}
