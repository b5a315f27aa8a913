# Four whole nodes in one rack. Only rack-b4 has them.
apiVersion: batch/v1
kind: Job
metadata:
  name: retrain-ranker
  namespace: production
  labels: {kueue.x-k8s.io/queue-name: gpus}
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations: {kueue.x-k8s.io/podset-required-topology: example.com/rack}
    spec:
      priorityClassName: normal
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/trainer
          resources:
            limits: {nvidia.com/gpu: 8}
