# One of each kind, with every field that is read. Tests and the fuzzer damage them field by field.
apiVersion: v1
kind: Node
metadata: {name: n1, uid: u, labels: {rack: r1}}
spec: {unschedulable: true, taints: [{key: k, value: v, effect: NoSchedule}]}
status: {allocatable: {cpu: "8"}, conditions: [{type: Ready, status: "True"}]}
---
{apiVersion: v1, kind: Namespace, metadata: {name: ml, labels: {team: a}}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high, generation: 2}, value: 9, preemptionPolicy: Never}
---
apiVersion: v1
kind: Pod
metadata:
  name: p
  namespace: ml
  creationTimestamp: "2026-01-01T00:00:00Z"
  labels: {kueue.x-k8s.io/pod-group-name: g, kueue.x-k8s.io/pod-group-pod-index: "1", kueue.x-k8s.io/queue-name: q}
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
    kueue.x-k8s.io/podset-slice-required-topology-constraints: '[{"topology": "rack", "size": 2}]'
spec:
  priority: 1
  priorityClassName: high
  preemptionPolicy: Never
  hostNetwork: false
  nodeSelector: {rack: r1}
  overhead: {cpu: 1}
  resources: {requests: {memory: 1Gi}}
  initContainers: [{restartPolicy: Always, resources: {limits: {cpu: 1}}}]
  containers: [{ports: [{hostPort: 80}], resources: {requests: {cpu: 1}}}]
  tolerations: [{key: k, operator: Equal, value: v, effect: NoSchedule}]
  topologySpreadConstraints: [{whenUnsatisfiable: DoNotSchedule}]
  resourceClaims: [{name: c}]
  affinity:
    podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack}]}
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: k, operator: In, values: [v]}]}]
status: {phase: Pending, startTime: "2026-01-01T00:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata: {name: q, deletionTimestamp: "2026-01-01T00:00:00Z", labels: {volcano.sh/job-name: vj, volcano.sh/task-spec: w}}
spec: {nodeName: n1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: j
  annotations: {kueue.x-k8s.io/job-min-parallelism: "1", rackwise/strategy: spread, rackwise/eviction-cost: "2", rackwise/min-runtime: 1h}
spec: {parallelism: 2, completions: 4, template: {spec: {nodeName: n1, containers: [{}]}}}
status: {succeeded: 1}
---
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: js, labels: {kueue.x-k8s.io/priority-class: high}}
spec: {replicatedJobs: [{name: w, replicas: 2, template: {spec: {parallelism: 2, template: {spec: {containers: [{}]}}}}}]}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: Topology, metadata: {name: t}, spec: {levels: [{nodeLabel: rack}]}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: f}, spec: {nodeLabels: {a: b}, topologyName: t, nodeTaints: [{key: k}]}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: q}, spec: {clusterQueue: cq, stopPolicy: Hold}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: WorkloadPriorityClass, metadata: {name: high}, value: 5}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: Cohort, metadata: {name: c}, spec: {parentName: top, fairSharing: {weight: 500m}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: cq}
spec:
  cohortName: c
  queueingStrategy: StrictFIFO
  namespaceSelector: {matchLabels: {team: a}}
  flavorFungibility: {whenCanBorrow: TryNextFlavor}
  preemption: {withinClusterQueue: LowerPriority, reclaimWithinCohort: Any, borrowWithinCohort: {policy: LowerPriority, maxPriorityThreshold: 0}}
  resourceGroups: [{coveredResources: [cpu], flavors: [{name: f, resources: [{name: cpu, nominalQuota: 4, borrowingLimit: 0, lendingLimit: 1}]}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {name: job-j, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, uid: u, controller: true}]}
spec:
  active: true
  priority: 1
  queueName: q
  priorityClassRef: {kind: WorkloadPriorityClass, name: high}
  podSets:
    - name: main
      count: 4
      minCount: 2
      template: {spec: {containers: [{}]}}
      topologyRequest: {required: rack, podSetGroupName: g, podSetSliceRequiredTopology: host, podSetSliceSize: 2}
status:
  conditions: [{type: QuotaReserved, status: "True", lastTransitionTime: "2026-01-01T00:00:00Z"}]
  reclaimablePods: [{name: main, count: 1}]
  admission:
    clusterQueue: cq
    podSetAssignments:
      - name: main
        count: 4
        flavors: {cpu: f}
        resourceUsage: {cpu: 4}
        topologyAssignment:
          levels: [rack, host]
          domains: [{values: [r1, h0], count: 1}]
          slices:
            - domainCount: 2
              podCounts: {individual: [1, 2]}
              valuesPerLevel: [{universal: r1}, {individual: {prefix: h, suffix: x, roots: ["1", "2"]}}]
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: spine}
spec:
  tier: 2
  tierName: spine
  members:
    - {type: HyperNode, selector: {exactMatch: {name: leaf}}}
    - {type: Node, selector: {exactMatch: {name: n1}}}
    - {type: Node, selector: {regexMatch: {pattern: ^n}}}
    - {type: Node, selector: {labelMatch: {matchLabels: {rack: r1}}}}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vq}
spec: {weight: 2, priority: 3, reclaimable: false, deserved: {cpu: 2}, guarantee: {resource: {cpu: 1}}, capability: {memory: 0}}
status: {state: Closed}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: vj-1, ownerReferences: [{apiVersion: batch.volcano.sh/v1alpha1, kind: Job, name: vj, uid: ju, controller: true}]}
spec:
  minMember: 2
  minTaskMember: {w: 2}
  networkTopology: {mode: hard, highestTierName: spine}
  subGroupPolicy: [{name: s, labelSelector: {matchLabels: {a: b}}, matchLabelKeys: [shard], subGroupSize: 2, minSubGroups: 1, networkTopology: {mode: soft}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: vj, uid: ju}
spec:
  minAvailable: 2
  queue: vq
  tasks:
    - name: w
      replicas: 4
      minAvailable: 2
      partitionPolicy: {totalPartitions: 2, partitionSize: 2, minPartitions: 1, networkTopology: {highestTierAllowed: 1}}
      template: {spec: {containers: [{}]}}
    - {replicas: 1, minAvailable: 0, template: {spec: {containers: [{}]}}}
status: {state: {phase: Running}}
---
{apiVersion: rackwise/v1, kind: Policy, spec: {fairSharing: true, strategy: best-fit, holdTimeout: 10m, searchSteps: "9"}}
---
apiVersion: rackwise/v1
kind: Workload
metadata: {name: native, namespace: ml}
spec:
  createTime: "2026-01-01T00:00:00.123456789Z"
  aliases: [other]
  evictionCost: 1.5
  podSets: [{count: 2, requests: {cpu: "500"}, nodeSelector: {a: b}, topology: {required: {tier: 0}}}]
---
{apiVersion: rackwise/v1, kind: Standing, spec: {workload: ml/native, revision: 3, admission: {}}}
---
{apiVersion: rackwise/v1, kind: Snapshot, spec: {cursor: 7, time: "2026-01-01T00:00:00Z"}}
