apiVersion: v2
name: rackwise
description: Topology-aware gang placement and preemption for GPU clusters, and its bridge to Kubernetes
version: 0.1.0
