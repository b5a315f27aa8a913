{{- if .Values.priorityClass.create }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "rackwise.priorityClass" . }}
description: For Rackwise's own pods, so that they are not preempted.
value: {{ int .Values.priorityClass.value }}
preemptionPolicy: Never
{{- end }}
