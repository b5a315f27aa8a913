{{- if and .Values.bridge.enabled (not .Values.bridge.existingConfigMap) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-files
  namespace: {{ .Release.Namespace | quote }}
data: {{- toYaml .Values.bridge.files | nindent 2 }}
{{- end }}
