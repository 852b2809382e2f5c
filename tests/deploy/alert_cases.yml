# For `promtool test rules`.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 30s

tests:
  # These series have no `pool` label, like those of release 0.1.0. Cases with pools follow them.
  - name: an instance that has gone, but not a target that never was one
    interval: 1m
    input_series:
      - {series: 'up{job="web", instance="p"}', values: 1 1 0x10}
      - {series: 'ringproxy_ring_nodes{job="web", instance="p"}', values: 3 3 stale}
      - {series: 'up{job="other", instance="p"}', values: 0x12}
    alert_rule_test:
      - {alertname: RingproxyInstanceDown, eval_time: 2m, exp_alerts: []}
      - alertname: RingproxyInstanceDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: web, instance: p}
            exp_annotations: {summary: p does not answer scrapes.}

  - name: a node that is down, but not one that is disabled
    interval: 1m
    input_series:
      - {series: 'ringproxy_node_up{job="web", instance="p", node="a"}', values: 1 0 1 0x5}
      - {series: 'ringproxy_node_enabled{job="web", instance="p", node="a"}', values: 1x8}
      - {series: 'ringproxy_node_up{job="web", instance="p", node="b"}', values: 0x8}
      - {series: 'ringproxy_node_enabled{job="web", instance="p", node="b"}', values: 0x8}
    alert_rule_test:
      - {alertname: RingproxyNodeDown, eval_time: 90s, exp_alerts: []}
      - alertname: RingproxyNodeDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: web, node: a}
            exp_annotations: {summary: "a of pool default is down for 1 instance(s). `ringproxy nodes` says why."}

  - name: the last node goes out, or is removed
    interval: 1m
    input_series:
      - {series: 'ringproxy_ring_nodes{job="web", instance="p"}', values: 2x6}
      - {series: 'ringproxy_node_serving{job="web", instance="p", node="a"}', values: 0x6}
      - {series: 'ringproxy_node_serving{job="web", instance="p", node="b"}', values: 1 1 1 0x3}
      - {series: 'ringproxy_ring_nodes{job="store", instance="q"}', values: 1 1 1 0x3}
      - {series: 'ringproxy_node_serving{job="store", instance="q", node="a"}', values: 1 1 1 stale}
    alert_rule_test:
      - {alertname: RingproxyNoNodes, eval_time: 2m, exp_alerts: []}
      - alertname: RingproxyNoNodes
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: web, instance: p}
            exp_annotations: {summary: p has no node of pool default to send requests to.}
          - exp_labels: {severity: critical, job: store, instance: q}
            exp_annotations: {summary: q has no node of pool default to send requests to.}

  - name: the nodes' errors and the proxy's add up, within a job
    interval: 1m
    input_series:
      - {series: 'ringproxy_requests_total{job="web", node="a", code="200"}', values: 0+920x15}
      - {series: 'ringproxy_requests_total{job="web", node="a", code="500"}', values: 0+40x15}
      - {series: 'ringproxy_local_responses_total{job="web", code="502"}', values: 0+40x15}
      - {series: 'ringproxy_requests_total{job="store", node="a", code="200"}', values: 0+90000x15}
    alert_rule_test:
      - alertname: RingproxyErrorRatio
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: web}
            exp_annotations: {summary: 8% of the responses of pool default are 5xx.}

  - name: misses, rare errors and an idle proxy's errors are let be
    interval: 1m
    input_series:
      - {series: 'ringproxy_requests_total{job="store", node="a", code="404"}', values: 0+990x15}
      - {series: 'ringproxy_local_responses_total{job="store", code="503"}', values: 0+10x15}
      - {series: 'ringproxy_local_responses_total{job="idle", code="503"}', values: 0+1x15}
    alert_rule_test:
      - {alertname: RingproxyErrorRatio, eval_time: 15m, exp_alerts: []}

  - name: equal traffic on unequal weights, once the transition is over
    interval: 1m
    input_series:
      - {series: 'ringproxy_requests_total{job="web", node="a"}', values: 0+6000x40}
      - {series: 'ringproxy_requests_total{job="web", node="b"}', values: 0+6000x40}
      - {series: 'ringproxy_node_weight{job="web", node="a"}', values: 1x40}
      - {series: 'ringproxy_node_weight{job="web", node="b"}', values: 3x40}
      - {series: 'ringproxy_node_serving{job="web", node="a"}', values: 1x40}
      - {series: 'ringproxy_node_serving{job="web", node="b"}', values: 1x40}
      - {series: 'ringproxy_transition{job="web"}', values: 1x20 0x20}
    alert_rule_test:
      - {alertname: RingproxyImbalance, eval_time: 20m, exp_alerts: []}
      - alertname: RingproxyImbalance
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: web, node: a}
            exp_annotations:
              summary: a of pool default gets 2.0 times the requests that its weight calls for. See /hot-keys.

  - name: traffic that follows the weights, with a node out, beside a busier job
    interval: 1m
    input_series:
      - {series: 'ringproxy_requests_total{job="web", node="a"}', values: 0+1000x20}
      - {series: 'ringproxy_requests_total{job="web", node="b"}', values: 0+9000x20}
      - {series: 'ringproxy_requests_total{job="web", node="c"}', values: 0x20}
      - {series: 'ringproxy_node_weight{job="web", node="a"}', values: 1x20}
      - {series: 'ringproxy_node_weight{job="web", node="b"}', values: 9x20}
      - {series: 'ringproxy_node_weight{job="web", node="c"}', values: 10x20}
      - {series: 'ringproxy_node_serving{job="web", node="a"}', values: 1x20}
      - {series: 'ringproxy_node_serving{job="web", node="b"}', values: 1x20}
      - {series: 'ringproxy_node_serving{job="web", node="c"}', values: 0x20}
      - {series: 'ringproxy_requests_total{job="store", node="a"}', values: 0+90000x20}
      - {series: 'ringproxy_node_weight{job="store", node="a"}', values: 1x20}
      - {series: 'ringproxy_node_serving{job="store", node="a"}', values: 1x20}
    alert_rule_test:
      - {alertname: RingproxyImbalance, eval_time: 20m, exp_alerts: []}

  - name: two rings in one job, but not in two jobs
    interval: 1m
    input_series:
      - {series: 'ringproxy_ring_info{job="web", instance="p", fingerprint="1"}', values: 1x10}
      - {series: 'ringproxy_ring_info{job="web", instance="q", fingerprint="1"}', values: 1x4 stale}
      - {series: 'ringproxy_ring_info{job="web", instance="q", fingerprint="2"}', values: _x5 1x5}
      - {series: 'ringproxy_ring_info{job="store", instance="r", fingerprint="3"}', values: 1x10}
    alert_rule_test:
      - {alertname: RingproxyInstancesDisagree, eval_time: 4m, exp_alerts: []}
      - alertname: RingproxyInstancesDisagree
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: web, pool: default}
            exp_annotations:
              summary: The instances have 2 different rings for pool default, so they send some keys to different nodes.

  - name: invalidations that stay, but not those that are delivered
    interval: 1m
    input_series:
      - {series: 'ringproxy_pending_invalidations{job="web", node="a"}', values: 7x12}
      - {series: 'ringproxy_pending_invalidations{job="web", node="b"}', values: 7x5 0x6}
    alert_rule_test:
      - {alertname: RingproxyInvalidationsStuck, eval_time: 5m, exp_alerts: []}
      - alertname: RingproxyInvalidationsStuck
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: web, node: a}
            exp_annotations:
              summary: a of pool default has missed 7 invalidation(s), and gets no traffic until it takes them.

  - name: an instance with two pools is down once
    interval: 1m
    input_series:
      - {series: 'up{job="web", instance="p"}', values: 1 1 0x10}
      - {series: 'ringproxy_ring_nodes{job="web", instance="p", pool="pages"}', values: 3 3 stale}
      - {series: 'ringproxy_ring_nodes{job="web", instance="p", pool="static"}', values: 3 3 stale}
    alert_rule_test:
      - alertname: RingproxyInstanceDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: web, instance: p}
            exp_annotations:
              summary: p does not answer scrapes.

  - name: a node that is down, but not its namesake in another pool
    interval: 1m
    input_series:
      - {series: 'ringproxy_node_up{job="web", instance="p", pool="pages", node="a"}', values: 1x5}
      - {series: 'ringproxy_node_enabled{job="web", instance="p", pool="pages", node="a"}', values: 1x5}
      - {series: 'ringproxy_node_up{job="web", instance="p", pool="static", node="a"}', values: 0x5}
      - {series: 'ringproxy_node_enabled{job="web", instance="p", pool="static", node="a"}', values: 1x5}
    alert_rule_test:
      - alertname: RingproxyNodeDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: web, pool: static, node: a}
            exp_annotations:
              summary: a of pool static is down for 1 instance(s). `ringproxy nodes --pool static` says why.

  - name: a pool with no serving node, beside one that has some
    interval: 1m
    input_series:
      - {series: 'ringproxy_ring_nodes{job="web", instance="p", pool="pages"}', values: 1x5}
      - {series: 'ringproxy_node_serving{job="web", instance="p", pool="pages", node="a"}', values: 1x5}
      - {series: 'ringproxy_ring_nodes{job="web", instance="p", pool="static"}', values: 1x5}
      - {series: 'ringproxy_node_serving{job="web", instance="p", pool="static", node="a"}', values: 0x5}
    alert_rule_test:
      - alertname: RingproxyNoNodes
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: web, instance: p, pool: static}
            exp_annotations:
              summary: p has no node of pool static to send requests to.

  - name: a busy pool does not hide a quiet one's errors
    interval: 1m
    input_series:
      - {series: 'ringproxy_requests_total{job="web", pool="pages", node="a", code="200"}', values: 0+90000x15}
      - {series: 'ringproxy_requests_total{job="web", pool="static", node="a", code="200"}', values: 0+900x15}
      - {series: 'ringproxy_local_responses_total{job="web", pool="static", code="502"}', values: 0+100x15}
    alert_rule_test:
      - alertname: RingproxyErrorRatio
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: web, pool: static}
            exp_annotations:
              summary: 10% of the responses of pool static are 5xx.

  - name: imbalance in one pool, while another evens it out and is in transition
    interval: 1m
    input_series:
      - {series: 'ringproxy_requests_total{job="web", pool="pages", node="a"}', values: 0+1000x20}
      - {series: 'ringproxy_node_weight{job="web", pool="pages", node="a"}', values: 1x20}
      - {series: 'ringproxy_node_serving{job="web", pool="pages", node="a"}', values: 1x20}
      - {series: 'ringproxy_requests_total{job="web", pool="pages", node="b"}', values: 0+9000x20}
      - {series: 'ringproxy_node_weight{job="web", pool="pages", node="b"}', values: 1x20}
      - {series: 'ringproxy_node_serving{job="web", pool="pages", node="b"}', values: 1x20}
      - {series: 'ringproxy_requests_total{job="web", pool="static", node="a"}', values: 0+9000x20}
      - {series: 'ringproxy_node_weight{job="web", pool="static", node="a"}', values: 1x20}
      - {series: 'ringproxy_node_serving{job="web", pool="static", node="a"}', values: 1x20}
      - {series: 'ringproxy_requests_total{job="web", pool="static", node="b"}', values: 0+1000x20}
      - {series: 'ringproxy_node_weight{job="web", pool="static", node="b"}', values: 1x20}
      - {series: 'ringproxy_node_serving{job="web", pool="static", node="b"}', values: 1x20}
      - {series: 'ringproxy_transition{job="web", pool="pages"}', values: 1x20}
      - {series: 'ringproxy_transition{job="web", pool="static"}', values: 0x20}
    alert_rule_test:
      - alertname: RingproxyImbalance
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: web, pool: static, node: a}
            exp_annotations:
              summary: a of pool static gets 1.8 times the requests that its weight calls for. See /hot-keys?pool=static.

  - name: two rings in one pool, but not in two pools
    interval: 1m
    input_series:
      - {series: 'ringproxy_ring_info{job="web", instance="p", pool="pages", fingerprint="1"}', values: 1x5}
      - {series: 'ringproxy_ring_info{job="web", instance="q", pool="pages", fingerprint="1"}', values: 1x5}
      - {series: 'ringproxy_ring_info{job="web", instance="p", pool="static", fingerprint="2"}', values: 1x5}
      - {series: 'ringproxy_ring_info{job="web", instance="q", pool="static", fingerprint="3"}', values: 1x5}
    alert_rule_test:
      - alertname: RingproxyInstancesDisagree
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: web, pool: static}
            exp_annotations:
              summary: The instances have 2 different rings for pool static, so they send some keys to different nodes.

  - name: release 0.1.0 is compared with the pool default, even while an upgraded instance has both series
    interval: 1m
    input_series:
      - {series: 'ringproxy_ring_info{job="web", instance="p", fingerprint="1"}', values: 1x5}
      - {series: 'ringproxy_ring_info{job="web", instance="q", fingerprint="2"}', values: 1x5}
      - {series: 'ringproxy_ring_info{job="web", instance="q", pool="default", fingerprint="2"}', values: 1x5}
      - {series: 'ringproxy_ring_info{job="web", instance="q", pool="static", fingerprint="3"}', values: 1x5}
    alert_rule_test:
      - alertname: RingproxyInstancesDisagree
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: web, pool: default}
            exp_annotations:
              summary: The instances have 2 different rings for pool default, so they send some keys to different nodes.

  - name: the invalidations of namesakes do not add up
    interval: 1m
    input_series:
      - {series: 'ringproxy_pending_invalidations{job="web", pool="pages", node="a"}', values: 7x12}
      - {series: 'ringproxy_pending_invalidations{job="web", pool="static", node="a"}', values: 2x12}
    alert_rule_test:
      - alertname: RingproxyInvalidationsStuck
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: web, pool: pages, node: a}
            exp_annotations:
              summary: a of pool pages has missed 7 invalidation(s), and gets no traffic until it takes them.
          - exp_labels: {severity: warning, job: web, pool: static, node: a}
            exp_annotations:
              summary: a of pool static has missed 2 invalidation(s), and gets no traffic until it takes them.

  - name: keys that stay short of replicas, but not those that are soon repaired
    interval: 1m
    input_series:
      - {series: 'ringproxy_short_of_replicas{job="web", instance="p", pool="carts"}', values: 0.5x12}
      - {series: 'ringproxy_short_of_replicas{job="web", instance="q", pool="carts"}', values: 0x12}
      - {series: 'ringproxy_short_of_replicas{job="web", instance="p", pool="pages"}', values: 1x7 0x5}
    alert_rule_test:
      - {alertname: RingproxyShortOfReplicas, eval_time: 9m, exp_alerts: []}
      - alertname: RingproxyShortOfReplicas
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: web, pool: carts}
            exp_annotations:
              summary: 50% of the keys of pool carts are short of replicas. `ringproxy nodes --pool carts` says why.

  - name: a replica that keeps refusing copies
    interval: 1m
    input_series:
      - {series: 'ringproxy_upstream_errors_total{job="web", pool="carts", node="a", reason="copy_refused"}', values: 0+5x15}
      - {series: 'ringproxy_upstream_errors_total{job="web", pool="carts", node="b", reason="connection_refused"}', values: 0+5x15}
    alert_rule_test:
      - {alertname: RingproxyCopiesRefused, eval_time: 9m, exp_alerts: []}
      - alertname: RingproxyCopiesRefused
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, job: web, pool: carts, node: a}
            exp_annotations:
              summary: a of pool carts is full, or keys are too large for it, so it lacks its replica of those.
