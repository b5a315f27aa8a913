{{- $etcd := .Values.store.etcd }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  {{- if $etcd.endpoints }}
  serviceName: {{ .Release.Name }}-replicas
  podManagementPolicy: Parallel
  {{- else }}
  serviceName: {{ .Release.Name }}
  {{- end }}
  replicas: {{ int .Values.server.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ .Release.Name }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- include "rackwise.pod" . | nindent 6 }}
      {{- if $etcd.endpoints }}
      {{- include "rackwise.spread" .Release.Name | nindent 6 }}
      {{- end }}
      containers:
        - name: rackwise
          {{- include "rackwise.container" . | nindent 10 }}
          command: [rackwise, serve]
          args:
            - --grpc=0.0.0.0:7070
            - --admin=0.0.0.0:7080
            - --store={{ include "rackwise.store" . }}
            - --token-file=/secrets/tokens
            - --allowed-host={{ .Release.Name }}
            - --allowed-host={{ .Release.Name }}.{{ .Release.Namespace }}
            - --allowed-host={{ .Release.Name }}.{{ .Release.Namespace }}.svc
            {{- if $etcd.endpoints }}
            - --advertise=$(POD_NAME){{ include "rackwise.replicaSuffix" . }}
            {{- end }}
            {{- if .Values.tls.secret }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
            {{- if .Values.tls.clientSecret }}
            - --tls-client-ca=/tls/ca.crt
            {{- end }}
            {{- range .Values.server.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if $etcd.endpoints }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: admin, containerPort: 7080}
          startupProbe:
            {{- include "rackwise.serverProbe" . | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            {{- include "rackwise.serverProbe" . | nindent 12 }}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            {{- include "rackwise.serverProbe" . | nindent 12 }}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.server.resources | nindent 12 }}
          volumeMounts:
            {{- if not $etcd.endpoints }}
            - {name: data, mountPath: /data}
            {{- else if $etcd.tlsSecret }}
            - {name: etcd, mountPath: /etcd, readOnly: true}
            {{- end }}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            {{- if .Values.tls.secret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: secrets
          secret:
            secretName: {{ include "rackwise.tokenSecret" . }}
            items: [{key: tokens, path: tokens}]
        {{- with .Values.tls.secret }}
        - name: tls
          secret: {secretName: {{ . }}}
        {{- end }}
        {{- if and $etcd.endpoints $etcd.tlsSecret }}
        - name: etcd
          secret: {secretName: {{ $etcd.tlsSecret }}}
        {{- end }}
        - name: tmp
          emptyDir: {}
  {{- if not $etcd.endpoints }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.store.sqlite.storageClassName }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.store.sqlite.size }}}
  {{- end }}
