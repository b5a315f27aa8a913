{{- if .Values.networkPolicy.enabled }}
# Whoever can write to the service can have pods bound and evicted. Only the bridge may reach its
# gRPC port, and only scrapers its admin port. `kubectl port-forward` still works.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: {{ .Release.Name }}-bridge
      ports:
        - port: 7070
    {{- /* A rule with an empty `from` would let everyone in. */}}
    {{- with .Values.networkPolicy.scrapers }}
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - port: 7080
    {{- end }}
    {{- with .Values.networkPolicy.clients }}
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - port: 7070
        - port: 7080
    {{- end }}
{{- end }}
