{{- if and .Values.bridge.enabled (eq .Values.bridge.mode "enforce") }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-schedule
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/binding, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Not needed with --no-evictions.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # The bridge runs without any of the rest. docs/kubernetes.md says what it then does.
  # To keep other schedulers off the nodes that are held, with a taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  # To steer a pod that has the gate rackwise/placement, and to add a flavor's tolerations.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # To suspend a job, which an eviction would fail.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [patch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [patch]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [patch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [patch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [patch]
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications]
    verbs: [patch]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}-enforce-schedule
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}-schedule}
subjects:
  - {kind: ServiceAccount, name: {{ include "rackwise.account" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
