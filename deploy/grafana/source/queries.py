"""The PromQL that the dashboards share."""

# \Q and \E quote the dots in a name. For $or_unlabelled, see below.
POOL = r'job="$job", pool=~"\\Q$pool\\E$or_unlabelled"'
RING = f'{POOL}, instance=~"$instance"'
NODES = f'{RING}, node=~"$node"'
NODE = f'{RING}, node="$node"'


def pools() -> str:
    """A series for each of the job's pools. Release 0.1.0 has only `default`, and no label."""

    def seen(matcher: str) -> str:
        series = f'ringproxy_ring_info{{job="$job", {matcher}}}'
        return f"group by (pool) (last_over_time({series}[$__range]))"

    labelled, unlabelled = seen('pool!=""'), seen('pool=""')
    return f'{labelled} or label_replace({unlabelled}, "pool", "default", "", "")'


def or_unlabelled() -> str:
    """The end of POOL's pattern: `|` for `default`, to match no label too, and otherwise `()`."""
    chosen = 'label_replace(vector(1), "pool", "$pool", "", "")'
    plain = f'label_replace({chosen}, "or_unlabelled", "()", "", "")'
    return f'label_replace({plain}, "or_unlabelled", "|", "pool", "default")'


def rate(metric: str, selector: str) -> str:
    return f"rate(ringproxy_{metric}{{{selector}}}[$__rate_interval])"


def total(metric: str, selector: str, by: str = "") -> str:
    """A counter's rate, summed over all but the labels in `by`."""
    return f"sum{f' by ({by}) ' if by else ''}({rate(metric, selector)})"


def gauge(aggregate: str, metric: str, selector: str) -> str:
    """One value for each node, out of those that the instances report."""
    return f"{aggregate} by (node) (ringproxy_{metric}{{{selector}}})"


def of_ring(metric: str) -> str:
    """The most that any instance reports; 0 for release 0.1.0, which lacks the metric."""
    return f"max(ringproxy_{metric}{{{RING}}} or 0 * ringproxy_ring_nodes{{{RING}}})"


def by_zone(per_node: str) -> str:
    """A node whose zone is not known counts among those that have none."""
    zones = f"topk by (node) (1, max by (node, zone) (ringproxy_node_info{{{RING}}}))"
    zoned = f"{per_node} * on (node) group_left (zone) {zones}"
    return f"sum by (zone) ({zoned} or on (node) {per_node})"


def responses(selector: str) -> str:
    """The nodes' responses and the proxy's own."""
    return f"sum({rate('requests_total', selector)} or {rate('local_responses_total', selector)})"


def traffic_share(selector: str) -> str:
    everyone = total("requests_total", RING)
    return f"{total('requests_total', selector, 'node')} / scalar({everyone} > 0)"


def ring_share(selector: str) -> str:
    """With replicas, the shares add up to more than 1."""
    everyone = gauge("max", "node_share", RING)
    return f"{gauge('max', 'node_share', selector)} / scalar(sum({everyone}))"


def load(selector: str) -> str:
    """Each serving node's requests, over what its weight calls for."""

    def weights(nodes: str) -> str:
        product = f"ringproxy_node_weight{{{nodes}}} * ringproxy_node_serving{{{nodes}}}"
        return f"(max by (node) ({product}) > 0)"

    served = f"sum({total('requests_total', RING, 'node')} and {weights(RING)})"
    mean = f"scalar(({served} > 0) / sum{weights(RING)})"
    return f"{total('requests_total', selector, 'node')} / {weights(selector)} / {mean}"


def hit_ratio(selector: str, by: str = "") -> str:
    hits = total("cache_results_total", f'{selector}, result="hit"', by)
    return f"{hits} / ({total('cache_results_total', selector, by)} > 0)"


def latency(quantile: float, selector: str, by: str = "") -> str:
    buckets = total("request_duration_seconds_bucket", selector, f"le, {by}" if by else "le")
    return f"histogram_quantile({quantile}, {buckets})"


def percentiles(selector: str) -> dict[str, str]:
    return {f"p{percent}": latency(percent / 100, selector) for percent in (50, 90, 99)}


def health(selector: str) -> str:
    """0: down, 1: up but held back, 2: serving. The worst that any instance reports."""
    states = f"ringproxy_node_up{{{selector}}} + ringproxy_node_serving{{{selector}}}"
    return f"min by (node) ({states})"
