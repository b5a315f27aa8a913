# Queued workloads that cannot start on cluster.yaml, each for another reason.
apiVersion: rackwise/v1
kind: WorkloadList
items:
  # There is room, but not in one block.
  - metadata: {name: distill, namespace: research}
    spec:
      mode: queued
      localQueue: gpus
      priorityClass: low
      timeLimit: 4h
      podSets:
        - count: 7
          requests: {nvidia.com/gpu: 8}
          topology: {required: {label: example.com/block}}
  # The two queues together have too little quota left.
  - metadata: {name: scaling-study, namespace: research}
    spec:
      mode: queued
      localQueue: gpus
      priorityClass: low
      timeLimit: 8h
      podSets:
        - count: 12
          requests: {nvidia.com/gpu: 8}
          topology: {required: {label: example.com/block}}
  # No rack has five nodes.
  - metadata: {name: wide-eval, namespace: production}
    spec:
      mode: queued
      localQueue: gpus
      priorityClass: normal
      podSets:
        - count: 5
          requests: {nvidia.com/gpu: 8}
          topology: {required: {label: example.com/rack}}
