# Six whole nodes in one block. Eight are free, but not in one block, and it may evict nobody.
apiVersion: batch/v1
kind: Job
metadata:
  name: long-context
  namespace: research
  labels: {kueue.x-k8s.io/queue-name: gpus}
spec:
  parallelism: 6
  completions: 6
  template:
    metadata:
      annotations: {kueue.x-k8s.io/podset-required-topology: example.com/block}
    spec:
      priorityClassName: low
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/trainer
          resources:
            limits: {nvidia.com/gpu: 8}
