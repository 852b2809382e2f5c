# A pool of a job is one ring. No rule compares or adds up different pools or jobs.
# The series of release 0.1.0 have no `pool` label, and are about the pool `default`.
groups:
  - name: ringproxy
    rules:
      # Of the nodes that get traffic, since the others' keys are shared out among them.
      - record: job_node:ringproxy_serving_weight:max
        expr: max by (job, pool, node) (ringproxy_node_weight * ringproxy_node_serving) > 0

      - record: job_node:ringproxy_requests:rate5m
        expr: |
          sum by (job, pool, node) (rate(ringproxy_requests_total[5m]))
            and job_node:ringproxy_serving_weight:max

      - record: job:ringproxy_responses:rate5m
        expr: |
          sum by (job, pool) (
            rate(ringproxy_requests_total[5m]) or rate(ringproxy_local_responses_total[5m])
          )

      - alert: RingproxyInstanceDown
        # Its past series tell a ringproxy from Prometheus's other targets, whatever the job's name.
        expr: up == 0 and on (job, instance) last_over_time(ringproxy_ring_nodes[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: RingproxyNodeDown
        expr: count by (job, pool, node) (ringproxy_node_up == 0 and ringproxy_node_enabled == 1)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.node }} of pool {{ or $labels.pool "default" }} is down for {{ $value }} instance(s). `ringproxy nodes{{ with $labels.pool }} --pool {{ . }}{{ end }}` says why.'

      - alert: RingproxyNoNodes
        expr: |
          ringproxy_ring_nodes == 0
            or (ringproxy_ring_nodes unless on (job, instance, pool) ringproxy_node_serving == 1)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} has no node of pool {{ or $labels.pool "default" }} to send requests to.'

      - alert: RingproxyErrorRatio
        expr: |
          sum by (job, pool) (
            rate(ringproxy_requests_total{code=~"5.."}[5m])
              or rate(ringproxy_local_responses_total{code=~"5.."}[5m])
          ) / (job:ringproxy_responses:rate5m > 1) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the responses of pool {{ or $labels.pool "default" }} are 5xx.'

      - alert: RingproxyImbalance
        # Light traffic is uneven by chance, and during a transition it has yet to follow the weights.
        expr: |
          (job_node:ringproxy_requests:rate5m / job_node:ringproxy_serving_weight:max)
            / on (job, pool) group_left ()
          (
            (sum by (job, pool) (job_node:ringproxy_requests:rate5m) > 10)
              / sum by (job, pool) (job_node:ringproxy_serving_weight:max)
          ) > 1.5
            unless on (job, pool) ringproxy_transition == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.node }} of pool {{ or $labels.pool "default" }} gets {{ $value | printf "%.1f" }} times the requests that its weight calls for. See /hot-keys{{ with $labels.pool }}?pool={{ . }}{{ end }}.'

      - alert: RingproxyInstancesDisagree
        # During an upgrade, instances with and without the label must agree too.
        expr: |
          count by (job, pool) (
            count by (job, pool, fingerprint) (
              ringproxy_ring_info{pool!=""}
                or label_replace(ringproxy_ring_info{pool=""}, "pool", "default", "", "")
            )
          ) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The instances have {{ $value }} different rings for pool {{ $labels.pool }}, so they send some keys to different nodes."

      - alert: RingproxyInvalidationsStuck
        expr: sum by (job, pool, node) (ringproxy_pending_invalidations) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.node }} of pool {{ or $labels.pool "default" }} has missed {{ $value }} invalidation(s), and gets no traffic until it takes them.'

      - alert: RingproxyShortOfReplicas
        # A restart and its repair should be over sooner.
        expr: max by (job, pool) (ringproxy_short_of_replicas) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the keys of pool {{ $labels.pool }} are short of replicas. `ringproxy nodes --pool {{ $labels.pool }}` says why.'

      - alert: RingproxyCopiesRefused
        expr: sum by (job, pool, node) (rate(ringproxy_upstream_errors_total{reason="copy_refused"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.node }} of pool {{ $labels.pool }} is full, or keys are too large for it, so it lacks its replica of those.'
