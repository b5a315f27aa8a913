{{- if .Values.bridge.enabled }}
{{- $name := print .Release.Name "-bridge" }}
{{- $standby := gt (int .Values.bridge.replicas) 1 }}
{{- $annotations := .Values.podAnnotations | default dict | deepCopy }}
{{- with .Values.bridge.files }}
{{- /* The files are read once, so a change to them must restart the bridge. */}}
{{- $_ := set $annotations "checksum/files" (toJson . | sha256sum) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ int .Values.bridge.replicas }}
  # Bridges that share no Lease fence each other, so the old ones go before the new ones come.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ $name }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "rackwise.account" . }}
      {{- include "rackwise.pod" . | nindent 6 }}
      {{- if $standby }}
      {{- include "rackwise.spread" $name | nindent 6 }}
      {{- end }}
      containers:
        - name: bridge
          {{- include "rackwise.container" . | nindent 10 }}
          command: [rackwise, bridge]
          args:
            {{- if eq .Values.bridge.mode "enforce" }}
            - --enforce
            {{- end }}
            - --in-cluster
            - --server={{ include "rackwise.addresses" . }}
            - --token-file=/secrets/token
            - --file=/files
            - --health=0.0.0.0:7090
            {{- if $standby }}
            - --lease={{ .Release.Namespace }}/{{ $name }}
            {{- end }}
            {{- if .Values.tls.secret }}
            - --tls-ca=/tls/ca.crt
            {{- end }}
            {{- if .Values.tls.clientSecret }}
            - --tls-cert=/client/tls.crt
            - --tls-key=/client/tls.key
            {{- end }}
            {{- range .Values.bridge.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: health, containerPort: 7090}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.bridge.resources | nindent 12 }}
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: files, mountPath: /files, readOnly: true}
            {{- if .Values.tls.secret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if .Values.tls.clientSecret }}
            - {name: client, mountPath: /client, readOnly: true}
            {{- end }}
      volumes:
        - name: secrets
          secret:
            secretName: {{ include "rackwise.tokenSecret" . }}
            items: [{key: token, path: token}]
        - name: files
          configMap: {name: {{ .Values.bridge.existingConfigMap | default (print .Release.Name "-files") }}}
        {{- with .Values.tls.secret }}
        - name: tls
          secret:
            secretName: {{ . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
        {{- with .Values.tls.clientSecret }}
        - name: client
          secret: {secretName: {{ . }}}
        {{- end }}
{{- end }}
