{{- if not .Values.tokens.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace .Release.Name).data | default dict }}
{{- $write := get $kept "token" | b64dec | default (randAlphaNum 48) }}
{{- $read := get $kept "read-token" | b64dec | default (randAlphaNum 48) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
data:
  token: {{ b64enc $write }}
  read-token: {{ b64enc $read }}
  tokens: {{ printf "write %s\nread %s\n" $write $read | b64enc }}
{{- end }}
