# Two more nodes for block-b of cluster.yaml, to try with `rackwise what-if --change`.
apiVersion: v1
kind: NodeList
items:
  - metadata:
      name: gpu-b5-1
      labels: &b5 {example.com/block: block-b, example.com/rack: rack-b5, example.com/gpu: h100}
    status: &h100 {allocatable: {nvidia.com/gpu: 8, cpu: 192, memory: 2Ti}}
  - {metadata: {name: gpu-b5-2, labels: *b5}, status: *h100}
