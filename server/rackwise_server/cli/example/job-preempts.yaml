# Eight whole nodes in one block. Neither has them, so production takes back what research borrowed.
apiVersion: batch/v1
kind: Job
metadata:
  name: launch-model
  namespace: production
  labels: {kueue.x-k8s.io/queue-name: gpus}
spec:
  parallelism: 8
  completions: 8
  template:
    metadata:
      annotations: {kueue.x-k8s.io/podset-required-topology: example.com/block}
    spec:
      priorityClassName: high
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/trainer
          resources:
            limits: {nvidia.com/gpu: 8}
