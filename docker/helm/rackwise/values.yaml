# docs/install.md has the steps, and examples.

image:
  # No image is published. Build docker/Dockerfile, and name the place where you pushed it.
  repository: rackwise
  tag: latest
  pullPolicy: IfNotPresent
  pullSecrets: []  # As in a pod: [{name: registry}]

server:
  # More than one needs store.etcd.
  replicas: 1
  extraArgs: []  # For `rackwise serve`: [--grace=120]
  resources:
    requests: {cpu: "1", memory: 1Gi}

store:
  # The volume, which is used unless store.etcd.endpoints is set.
  sqlite:
    size: 5Gi
    storageClassName: ""
  # An etcd of your own. The chart runs none.
  etcd:
    endpoints: []  # [etcd-0.etcd:2379, etcd-1.etcd:2379, etcd-2.etcd:2379]
    prefix: rackwise
    # Turn it off if others use this etcd.
    compact: true
    # A Secret with ca.crt, and the client's tls.crt and tls.key.
    tlsSecret: ""

bridge:
  # Without it, a control plane of your own feeds the service.
  enabled: true
  # shadow only watches. enforce binds and evicts the pods that ask for Rackwise.
  mode: shadow
  # With more than one, the holder of a Lease acts and the others stand by.
  replicas: 1
  extraArgs: []  # For `rackwise bridge`: [--admission=kueue]
  # Topology, queues and policy, as a file's name to its text.
  files: {}
  # A ConfigMap of such files, in place of `files`.
  existingConfigMap: ""
  # Further rules of a ClusterRole, for workload kinds of your own.
  extraRules: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}

tokens:
  # A Secret with `tokens` (the server's token file), `token` (the bridge's) and, for the PodMonitor,
  # `read-token`. Without one, the chart makes the tokens, and keeps them over upgrades. It cannot
  # keep them under `helm template` or Argo CD, so set this there.
  existingSecret: ""

tls:
  # A Secret with ca.crt, and the server's tls.crt and tls.key. It turns TLS on.
  secret: ""
  # A Secret with a client's tls.crt and tls.key, from the same authority. It turns mutual TLS on.
  clientSecret: ""

priorityClass:
  # Keeps Rackwise's own pods from being preempted. The class that the chart makes preempts nobody.
  create: true
  value: 1000000000
  # Defaults to the release's name. With create: false, a class that exists, or none.
  name: ""

networkPolicy:
  enabled: true
  # Who else may reach the service, as the peers of a NetworkPolicy.
  clients: []  # On both ports.
  scrapers:  # On the admin port.
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

monitoring:
  # The first two need the Prometheus Operator. The dashboard is a ConfigMap for Grafana's sidecar.
  podMonitor: false
  prometheusRule: false
  dashboard: false
  # For all three, so that your Prometheus selects them: {release: kube-prometheus-stack}
  labels: {}

# For the pods of both the server and the bridge.
nodeSelector: {}
tolerations: []
podAnnotations: {}
