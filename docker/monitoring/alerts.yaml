# Prometheus rules. They expect the jobs `rackwise` and `rackwise-bridge`, and tell installations
# apart by the label `namespace`, if there is one. Each replica reports the state, hence the `max`.
groups:
  - name: rackwise
    rules:
      - alert: RackwiseDown
        expr: max by (namespace) (up{job="rackwise"}) == 0 or absent(up{job="rackwise"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Rackwise server can be scraped.
          description: >-
            Running work goes on, but nothing starts. If the servers are up, check the scraper's
            token and the NetworkPolicy.

      - alert: RackwiseReplicaDown
        expr: up{job="rackwise"} == 0 and on (namespace) up{job="rackwise"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} cannot be scraped.
          description: The others serve. Its log gives the cause.

      - alert: RackwiseNoWriter
        expr: max by (namespace) (rackwise_writer) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica takes writes.
          description: Nothing starts. Check that the store is in reach, and that etcd has a quorum.

      - alert: RackwiseStoreFault
        expr: max by (namespace, code) (rackwise_store_fault{code!="COMPACTION_REFUSED"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store refuses writes, with {{ $labels.code }}.
          description: Run `rackwise check` for the mend, before any restart.

      - alert: RackwiseCompactionRefused
        expr: max by (namespace) (rackwise_store_fault{code="COMPACTION_REFUSED"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: etcd will not compact its history, which will fill it.
          description: Run `rackwise check` for the mend.

      - alert: RackwiseSourceStale
        expr: max by (namespace) (rackwise_stale_sources) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A source has gone silent.
          description: >-
            Rackwise's view of the cluster is old, so it evicts nobody. Check the bridge, or the
            source that the log line "stale sources" names.

      - alert: RackwisePlanningErrors
        expr: sum by (namespace) (increase(rackwise_planning_errors_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Planning raised an error.
          description: >-
            This is a bug. That workload waits, and the others go on. The log line
            "planning failed" names it.

      - alert: RackwiseOverloaded
        expr: sum by (namespace) (rate(rackwise_call_seconds_count{outcome=~"OVERLOADED|429"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls keep being turned away.
          description: Slow the callers, or spread reads and plans over more replicas.

      - alert: RackwiseEventsRefused
        expr: sum by (namespace) (rate(rackwise_events_total{outcome="refused"}[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A source keeps sending objects that are refused.
          description: Rackwise decides without them. Each reply to the source gives the cause.

  - name: rackwise-scheduling
    rules:
      - alert: RackwiseRepairPaused
        expr: max by (namespace) (rackwise_repair_paused) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: So many nodes are not ready that Rackwise moves no work off them.
          description: Look for a fault that they share, such as the network or the control plane.

      - alert: RackwiseEvictionsStuck
        expr: |
          max by (namespace) (rackwise_workloads{state="evicting"}) > 0
          unless sum by (namespace) (increase(rackwise_decisions_total{kind="evicted"}[30m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Victims were told to leave, and none has in half an hour.
          description: >-
            Their preemptors wait. List them with `rackwise get workloads --state evicting`, and look
            for finalizers or long grace periods.

      - alert: RackwiseQueueStarved
        expr: |
          max by (namespace, queue) (rackwise_queue_longest_wait_seconds{queue!="(other)"}) > 3600
          and on (namespace, queue) (
            rackwise_queue_used < rackwise_queue_share
            and on (namespace, flavor, resource) rackwise_queue_borrowed > 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Work in {{ $labels.queue }} has waited over an hour, under its share, while others borrow.
          description: "`rackwise explain` on its first workload says what keeps it from reclaiming."

  - name: rackwise-bridge
    rules:
      - alert: RackwiseBridgeDown
        expr: |
          count by (namespace) (up{job="rackwise-bridge"})
          unless on (namespace) (rackwise_bridge_active == 1 and rackwise_bridge_ready == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No bridge is both active and ready.
          description: Rackwise does not hear of the cluster, and binds no pod. See the bridge's log.

      - alert: RackwiseBridgeStandbyDown
        expr: up{job="rackwise-bridge"} == 0 and on (namespace) rackwise_bridge_active == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The standby bridge {{ $labels.instance }} cannot be scraped.
          description: The active one goes on, but this one could not take over.

      - alert: RackwiseBridgeWatchStale
        expr: max by (namespace, resource) (rackwise_bridge_watch_current == 0 unless rackwise_bridge_watch_forbidden == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A bridge cannot read {{ $labels.resource }}.
          description: Its log has the API server's answer.

      - alert: RackwiseBridgeObjectsRefused
        expr: max by (namespace) (rackwise_bridge_refused_objects) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The service has refused {{ $value }} of the cluster's objects.
          description: Rackwise decides without them. The bridge's log names each, with the cause.

      - alert: RackwiseBridgeBindsFailing
        expr: sum by (namespace) (rate(rackwise_bridge_bind_failures_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps failing or refusing bindings.
          description: Check the bridge's rights and any admission webhook. The pods' events give the cause.
