# Made from docker/helm/rackwise by `make manifests`. docs/install.md has the steps.
# The service, and the read rights of the bridge. Apply this, then shadow.yaml or enforce.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: rackwise
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: rackwise
description: For Rackwise's own pods, so that they are not preempted.
value: 1000000000
preemptionPolicy: Never
---
# What the bridge reads, in both modes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rackwise-read
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources:
      - clusterqueues
      - cohorts
      - localqueues
      - resourceflavors
      - topologies
      - workloadpriorityclasses
      - workloads
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups, queues]
    verbs: [list, watch]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch]
  # The bridge runs without any of the rest. docs/kubernetes.md says what it then does.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [list, watch]
  - apiGroups: [batch.volcano.sh]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [list, watch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [list, watch]
  - apiGroups: [ray.io]
    resources: [rayclusters, rayjobs, rayservices]
    verbs: [list, watch]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications]
    verbs: [list, watch]
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers]
    verbs: [list, watch]
  - apiGroups: [agents.x-k8s.io]
    resources: [sandboxes]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.run.ai]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.run.ai]
    resources: [queues]
    verbs: [list, watch]
  - apiGroups: [kai.scheduler]
    resources: [topologies]
    verbs: [list, watch]
---
apiVersion: v1
kind: Service
metadata:
  name: rackwise
  namespace: "rackwise"
spec:
  selector:
    app.kubernetes.io/name: rackwise
  ports:
    - {name: grpc, port: 7070, appProtocol: kubernetes.io/h2c}
    - {name: admin, port: 7080, appProtocol: http}
---
# Whoever can write to the service can have pods bound and evicted. Only the bridge may reach its
# gRPC port, and only scrapers its admin port. `kubectl port-forward` still works.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rackwise
  namespace: "rackwise"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: rackwise
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: rackwise-bridge
      ports:
        - port: 7070
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: 7080
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rackwise
  namespace: "rackwise"
spec:
  serviceName: rackwise
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: rackwise
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rackwise
    spec:
      automountServiceAccountToken: false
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
        - name: rackwise
          image: "rackwise:latest"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          command: [rackwise, serve]
          args:
            - --grpc=0.0.0.0:7070
            - --admin=0.0.0.0:7080
            - --store=sqlite:/data/rackwise.db
            - --token-file=/secrets/tokens
            - --allowed-host=rackwise
            - --allowed-host=rackwise.rackwise
            - --allowed-host=rackwise.rackwise.svc
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: admin, containerPort: 7080}
          startupProbe:
            httpGet: {path: /healthz, port: admin, scheme: HTTP}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: admin, scheme: HTTP}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: admin, scheme: HTTP}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: secrets
          secret:
            secretName: rackwise
            items: [{key: tokens, path: tokens}]
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
