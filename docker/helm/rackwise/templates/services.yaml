apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  selector:
    app.kubernetes.io/name: {{ .Release.Name }}
  ports:
    {{- if .Values.tls.secret }}
    - {name: grpc, port: 7070, appProtocol: tls}
    - {name: admin, port: 7080, appProtocol: https}
    {{- else }}
    - {name: grpc, port: 7070, appProtocol: kubernetes.io/h2c}
    - {name: admin, port: 7080, appProtocol: http}
    {{- end }}
{{- if .Values.store.etcd.endpoints }}
---
# Gives each replica a name, by which clients find the writer.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-replicas
  namespace: {{ .Release.Namespace | quote }}
spec:
  clusterIP: None
  # A replica may be elected before its first probe.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: {{ .Release.Name }}
  ports:
    - {name: grpc, port: 7070}
{{- end }}
