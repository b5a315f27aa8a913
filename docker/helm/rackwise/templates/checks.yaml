{{- /* Values that cannot go together, and slips whose mend values.schema.json cannot give. */}}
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
{{- if regexMatch ":[^/]*$" .Values.image.repository }}
{{- fail "image.repository ends in a tag; give that as image.tag" }}
{{- end }}
{{- if and .Values.store.etcd.tlsSecret (not .Values.store.etcd.endpoints) }}
{{- fail "store.etcd.tlsSecret would be ignored, and the store would be SQLite; set store.etcd.endpoints" }}
{{- end }}
{{- range $name, $_ := .Values.bridge.files }}
{{- if not (regexMatch "^(?i)[-\\w][-.\\w]*\\.(ya?ml|json|conf)$" $name) }}
{{- fail (printf "the bridge would not read %q in bridge.files; give it a plain name that ends in .yaml, .yml, .json or .conf" $name) }}
{{- end }}
{{- end }}
{{- if and (has "--enforce" (.Values.bridge.extraArgs | default list)) (ne .Values.bridge.mode "enforce") }}
{{- fail "--enforce in bridge.extraArgs would have no right to bind pods; set bridge.mode to enforce" }}
{{- end }}
{{- if and .Values.priorityClass.create (hasPrefix "system-" (include "rackwise.priorityClass" .)) }}
{{- fail "a priority class whose name begins with system- cannot be made; set priorityClass.create to false, or another priorityClass.name" }}
{{- end }}
