{{- /* Values that cannot go together. values.schema.json checks each one alone. */}}
{{- if and (gt (int .Values.server.replicas) 1) (not .Values.store.etcd.endpoints) }}
{{- fail "server.replicas is above 1, but SQLite serves only one; set store.etcd.endpoints" }}
{{- end }}
{{- if and .Values.tls.clientSecret (not .Values.tls.secret) }}
{{- fail "tls.clientSecret needs the server's certificate too; set tls.secret" }}
{{- end }}
{{- if and .Values.bridge.files .Values.bridge.existingConfigMap }}
{{- fail "bridge.files would be ignored for bridge.existingConfigMap; set only one" }}
{{- end }}
{{- if not (regexMatch "^[a-z][-a-z0-9]{0,39}$" .Release.Name) }}
{{- fail "the release's name begins those of Services and pods; use at most 40 of a-z, 0-9 and -, with a letter first" }}
{{- end }}
