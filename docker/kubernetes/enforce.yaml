# Made from docker/helm/rackwise by `make manifests`. docs/install.md has the steps.
# The bridge as a scheduler. Needs rackwise.yaml, and takes the place of shadow.yaml's Deployment.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rackwise-enforce
  namespace: "rackwise"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rackwise-enforce-read
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rackwise-read}
subjects:
  - {kind: ServiceAccount, name: rackwise-enforce, namespace: "rackwise"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rackwise-schedule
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
  name: rackwise-enforce-schedule
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rackwise-schedule}
subjects:
  - {kind: ServiceAccount, name: rackwise-enforce, namespace: "rackwise"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rackwise-bridge
  namespace: "rackwise"
spec:
  replicas: 1
  # Bridges that share no Lease fence each other, so the old ones go before the new ones come.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: rackwise-bridge
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rackwise-bridge
    spec:
      serviceAccountName: rackwise-enforce
      # Service links are RACKWISE_ variables, which would be read as flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      priorityClassName: rackwise
      containers:
        - name: bridge
          image: "rackwise:latest"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          command: [rackwise, bridge]
          args:
            - --enforce
            - --in-cluster
            - --server=rackwise:7070
            - --token-file=/secrets/token
            - --file=/files
            - --health=0.0.0.0:7090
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
          resources:
            requests:
              cpu: 500m
              memory: 512Mi
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: files, mountPath: /files, readOnly: true}
      volumes:
        - name: secrets
          secret:
            secretName: rackwise
            items: [{key: token, path: token}]
        - name: files
          configMap: {name: rackwise-files}
