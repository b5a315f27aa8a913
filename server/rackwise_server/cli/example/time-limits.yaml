# Research's queue as in cluster.yaml, but with a default time limit. Rackwise then knows when its
# jobs end, and so can book room for those of waiting.yaml and say when they start.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: research
  annotations: {rackwise/default-time-limit: 6h}
spec:
  cohortName: company
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority, reclaimWithinCohort: Any}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: h100
          resources: [{name: nvidia.com/gpu, nominalQuota: 96}]
