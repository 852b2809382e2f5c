# A job is one ring. No rule compares or adds up the instances of different jobs.
groups:
  - name: ringproxy
    rules:
      # Of the nodes that get traffic, since the others' keys are shared out among them.
      - record: job_node:ringproxy_serving_weight:max
        expr: max by (job, node) (ringproxy_node_weight * ringproxy_node_serving) > 0

      - record: job_node:ringproxy_requests:rate5m
        expr: |
          sum by (job, node) (rate(ringproxy_requests_total[5m]))
            and job_node:ringproxy_serving_weight:max

      - record: job:ringproxy_responses:rate5m
        expr: |
          sum by (job) (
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
        expr: count by (job, node) (ringproxy_node_up == 0 and ringproxy_node_enabled == 1)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is down for {{ $value }} instance(s). `ringproxy nodes` says why."

      - alert: RingproxyNoNodes
        expr: |
          ringproxy_ring_nodes == 0
            or (ringproxy_ring_nodes unless on (job, instance) ringproxy_node_serving == 1)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no node to send requests to."

      - alert: RingproxyErrorRatio
        expr: |
          sum by (job) (
            rate(ringproxy_requests_total{code=~"5.."}[5m])
              or rate(ringproxy_local_responses_total{code=~"5.."}[5m])
          ) / (job:ringproxy_responses:rate5m > 1) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of responses are 5xx."

      - alert: RingproxyImbalance
        # Light traffic is uneven by chance, and during a transition it has yet to follow the weights.
        expr: |
          (job_node:ringproxy_requests:rate5m / job_node:ringproxy_serving_weight:max)
            / on (job) group_left ()
          (
            (sum by (job) (job_node:ringproxy_requests:rate5m) > 10)
              / sum by (job) (job_node:ringproxy_serving_weight:max)
          ) > 1.5
            unless on (job) ringproxy_transition == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.node }} gets {{ $value | printf "%.1f" }} times the requests that its weight calls for. See /hot-keys.'

      - alert: RingproxyInstancesDisagree
        expr: count by (job) (count by (job, fingerprint) (ringproxy_ring_info)) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The instances have {{ $value }} different rings, so they send some keys to different nodes."

      - alert: RingproxyInvalidationsStuck
        expr: sum by (job, node) (ringproxy_pending_invalidations) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has missed {{ $value }} invalidation(s), and gets no traffic until it takes them."
