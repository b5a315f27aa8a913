{{/* Each mode has its own account, so that going back to shadow mode takes the rights away. */}}
{{- define "rackwise.account" -}}
{{ .Release.Name }}-{{ .Values.bridge.mode }}
{{- end }}

{{- define "rackwise.tokenSecret" -}}
{{ .Values.tokens.existingSecret | default .Release.Name }}
{{- end }}

{{- define "rackwise.priorityClass" -}}
{{ .Values.priorityClass.name | default (ternary .Release.Name "" .Values.priorityClass.create) }}
{{- end }}

{{/* What follows a replica's pod name in its address. */}}
{{- define "rackwise.replicaSuffix" -}}
.{{ .Release.Name }}-replicas.{{ .Release.Namespace }}.svc:7070
{{- end }}

{{/* The value of --server. A client must know each replica by the address that it advertises. */}}
{{- define "rackwise.addresses" -}}
{{- if .Values.store.etcd.endpoints }}
{{- range $index := until (max 1 .Values.server.replicas | int) }}
{{- if $index }},{{ end }}{{ $.Release.Name }}-{{ $index }}{{ include "rackwise.replicaSuffix" $ }}
{{- end }}
{{- else }}
{{- .Release.Name }}:7070
{{- end }}
{{- end }}

{{/* The value of --store. */}}
{{- define "rackwise.store" -}}
{{- $etcd := .Values.store.etcd }}
{{- if $etcd.endpoints -}}
etcd://{{ join "," $etcd.endpoints }}/{{ trimAll "/" $etcd.prefix }}?compact={{ $etcd.compact }}
{{- if $etcd.tlsSecret }}&ca=/etcd/ca.crt&cert=/etcd/tls.crt&key=/etcd/tls.key{{ end }}
{{- else -}}
sqlite:/data/rackwise.db
{{- end }}
{{- end }}

{{/* What the specs of the server's and the bridge's pods have in common. */}}
{{- define "rackwise.pod" -}}
# Service links are RACKWISE_ variables, which would be read as flags.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- with include "rackwise.priorityClass" . }}
priorityClassName: {{ . }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "rackwise.container" -}}
image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Prefers a node for each of the pods with the given name. */}}
{{- define "rackwise.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        app.kubernetes.io/name: {{ . }}
{{- end }}

{{/*
Not /readyz, which fails while the bridge is silent: the Service would then keep the bridge from
coming back. With mutual TLS, a kubelet has no certificate to show.
*/}}
{{- define "rackwise.serverProbe" -}}
{{- if .Values.tls.clientSecret -}}
tcpSocket: {port: admin}
{{- else -}}
httpGet: {path: /healthz, port: admin, scheme: {{ if .Values.tls.secret }}HTTPS{{ else }}HTTP{{ end }}}
{{- end }}
{{- end }}

{{/* Takes the context and a file's name. A copy of the chart may have lost the link to the folder. */}}
{{- define "rackwise.monitoringFile" -}}
{{- $path := print "monitoring/" (last .) }}
{{- (first .).Files.Get $path | required (print "the chart lacks " $path "; copy docker/monitoring into it") }}
{{- end }}
