# 32 nodes of 8 GPUs, in 2 blocks of 4 racks, shared by two teams. Research uses 136 GPUs, and so
# borrows 40 of production's. Each square is a node; one is cordoned (x).
#
#   rack-a1  ■■■■  chat-serving              rack-b1  ■■■■  pretrain-70b
#   rack-a2  ■◧□x  embeddings                rack-b2  ■■■■  pretrain-70b
#   rack-a3  ■■■□  sweep-lr, sweep-batch     rack-b3  ■■■□  finetune-vision
#   rack-a4  ■■■□  ablation                  rack-b4  □□□□

apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: datacenter}
spec:
  levels:
    - nodeLabel: example.com/block
    - nodeLabel: example.com/rack
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: h100}
spec:
  nodeLabels: {example.com/gpu: h100}
  topologyName: datacenter
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: production}
spec:
  cohortName: company
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority, reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: h100
          resources: [{name: nvidia.com/gpu, nominalQuota: 160}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: gpus, namespace: production}
spec: {clusterQueue: production}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: research}
spec:
  cohortName: company
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority, reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: h100
          resources: [{name: nvidia.com/gpu, nominalQuota: 96}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: gpus, namespace: research}
spec: {clusterQueue: research}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClassList
items:
  - {metadata: {name: high}, value: 1000}
  - {metadata: {name: normal}, value: 100}
  - {metadata: {name: low}, value: 10}
---
apiVersion: v1
kind: NodeList
items:
  - metadata:
      name: gpu-a1-1
      labels: &a1 {example.com/block: block-a, example.com/rack: rack-a1, example.com/gpu: h100}
    status: &h100 {allocatable: {nvidia.com/gpu: 8, cpu: 192, memory: 2Ti}}
  - {metadata: {name: gpu-a1-2, labels: *a1}, status: *h100}
  - {metadata: {name: gpu-a1-3, labels: *a1}, status: *h100}
  - {metadata: {name: gpu-a1-4, labels: *a1}, status: *h100}
  - metadata:
      name: gpu-a2-1
      labels: &a2 {example.com/block: block-a, example.com/rack: rack-a2, example.com/gpu: h100}
    status: *h100
  - {metadata: {name: gpu-a2-2, labels: *a2}, status: *h100}
  - {metadata: {name: gpu-a2-3, labels: *a2}, status: *h100}
  - {metadata: {name: gpu-a2-4, labels: *a2}, status: *h100, spec: {unschedulable: true}}
  - metadata:
      name: gpu-a3-1
      labels: &a3 {example.com/block: block-a, example.com/rack: rack-a3, example.com/gpu: h100}
    status: *h100
  - {metadata: {name: gpu-a3-2, labels: *a3}, status: *h100}
  - {metadata: {name: gpu-a3-3, labels: *a3}, status: *h100}
  - {metadata: {name: gpu-a3-4, labels: *a3}, status: *h100}
  - metadata:
      name: gpu-a4-1
      labels: &a4 {example.com/block: block-a, example.com/rack: rack-a4, example.com/gpu: h100}
    status: *h100
  - {metadata: {name: gpu-a4-2, labels: *a4}, status: *h100}
  - {metadata: {name: gpu-a4-3, labels: *a4}, status: *h100}
  - {metadata: {name: gpu-a4-4, labels: *a4}, status: *h100}
  - metadata:
      name: gpu-b1-1
      labels: &b1 {example.com/block: block-b, example.com/rack: rack-b1, example.com/gpu: h100}
    status: *h100
  - {metadata: {name: gpu-b1-2, labels: *b1}, status: *h100}
  - {metadata: {name: gpu-b1-3, labels: *b1}, status: *h100}
  - {metadata: {name: gpu-b1-4, labels: *b1}, status: *h100}
  - metadata:
      name: gpu-b2-1
      labels: &b2 {example.com/block: block-b, example.com/rack: rack-b2, example.com/gpu: h100}
    status: *h100
  - {metadata: {name: gpu-b2-2, labels: *b2}, status: *h100}
  - {metadata: {name: gpu-b2-3, labels: *b2}, status: *h100}
  - {metadata: {name: gpu-b2-4, labels: *b2}, status: *h100}
  - metadata:
      name: gpu-b3-1
      labels: &b3 {example.com/block: block-b, example.com/rack: rack-b3, example.com/gpu: h100}
    status: *h100
  - {metadata: {name: gpu-b3-2, labels: *b3}, status: *h100}
  - {metadata: {name: gpu-b3-3, labels: *b3}, status: *h100}
  - {metadata: {name: gpu-b3-4, labels: *b3}, status: *h100}
  - metadata:
      name: gpu-b4-1
      labels: &b4 {example.com/block: block-b, example.com/rack: rack-b4, example.com/gpu: h100}
    status: *h100
  - {metadata: {name: gpu-b4-2, labels: *b4}, status: *h100}
  - {metadata: {name: gpu-b4-3, labels: *b4}, status: *h100}
  - {metadata: {name: gpu-b4-4, labels: *b4}, status: *h100}
---
# What is running. On a real cluster this comes from kubectl, as Pods and Kueue Workloads.
apiVersion: rackwise/v1
kind: WorkloadList
items:
  - metadata: {name: chat-serving, namespace: production}
    spec:
      localQueue: gpus
      priorityClass: high
      podSets:
        - count: 4
          requests: {nvidia.com/gpu: 8}
          topology: {required: {label: example.com/rack}}
      running:
        seats:
          - {podSet: main, node: gpu-a1-1, count: 1}
          - {podSet: main, node: gpu-a1-2, count: 1}
          - {podSet: main, node: gpu-a1-3, count: 1}
          - {podSet: main, node: gpu-a1-4, count: 1}
  - metadata: {name: embeddings, namespace: production}
    spec:
      localQueue: gpus
      priorityClass: high
      podSets:
        - count: 3
          requests: {nvidia.com/gpu: 4}
          topology: {required: {label: example.com/rack}}
      running:
        seats:
          - {podSet: main, node: gpu-a2-1, count: 2}
          - {podSet: main, node: gpu-a2-2, count: 1}
  - metadata: {name: pretrain-70b, namespace: research}
    spec:
      localQueue: gpus
      priorityClass: normal
      podSets:
        - count: 8
          requests: {nvidia.com/gpu: 8}
          topology: {required: {label: example.com/block}}
      running:
        seats:
          - {podSet: main, node: gpu-b1-1, count: 1}
          - {podSet: main, node: gpu-b1-2, count: 1}
          - {podSet: main, node: gpu-b1-3, count: 1}
          - {podSet: main, node: gpu-b1-4, count: 1}
          - {podSet: main, node: gpu-b2-1, count: 1}
          - {podSet: main, node: gpu-b2-2, count: 1}
          - {podSet: main, node: gpu-b2-3, count: 1}
          - {podSet: main, node: gpu-b2-4, count: 1}
  - metadata: {name: finetune-vision, namespace: research}
    spec:
      localQueue: gpus
      priorityClass: normal
      podSets:
        - count: 3
          requests: {nvidia.com/gpu: 8}
          topology: {required: {label: example.com/rack}}
      running:
        seats:
          - {podSet: main, node: gpu-b3-1, count: 1}
          - {podSet: main, node: gpu-b3-2, count: 1}
          - {podSet: main, node: gpu-b3-3, count: 1}
  - metadata: {name: sweep-lr, namespace: research}
    spec:
      localQueue: gpus
      priorityClass: low
      podSets:
        - count: 2
          requests: {nvidia.com/gpu: 8}
          topology: {required: {label: example.com/rack}}
      running:
        seats:
          - {podSet: main, node: gpu-a3-1, count: 1}
          - {podSet: main, node: gpu-a3-2, count: 1}
  - metadata: {name: sweep-batch, namespace: research}
    spec:
      localQueue: gpus
      priorityClass: low
      podSets:
        - count: 1
          requests: {nvidia.com/gpu: 8}
          topology: {required: {label: example.com/rack}}
      running:
        seats:
          - {podSet: main, node: gpu-a3-3, count: 1}
  - metadata: {name: ablation, namespace: research}
    spec:
      localQueue: gpus
      priorityClass: low
      podSets:
        - count: 3
          requests: {nvidia.com/gpu: 8}
          topology: {required: {label: example.com/rack}}
      running:
        seats:
          - {podSet: main, node: gpu-a4-1, count: 1}
          - {podSet: main, node: gpu-a4-2, count: 1}
          - {podSet: main, node: gpu-a4-3, count: 1}
