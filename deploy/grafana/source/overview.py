"""The dashboard of a whole pool."""

from grafana_foundation_sdk.builders.dashboard import Dashboard, DashboardLink, Row

from deploy.grafana.source import queries
from deploy.grafana.source.parts import CHOICES, frame, graph, health, number, shares
from deploy.grafana.source.queries import NODES, POOL, RING, gauge, total

_NODE_URL = (
    "/d/ringproxy-node?var-node=${__field.labels.node:percentencode}"
    f"&{CHOICES}&${{__url_time_range}}"
)


def overview_dashboard() -> Dashboard:
    dashboard = frame("ringproxy: overview", "ringproxy-overview", one_node=False)
    for add_section in (_headlines, _traffic, _speed, _faults, _ring, _replicas):
        add_section(dashboard)
    return dashboard


def _headlines(dashboard: Dashboard) -> None:
    responses, errors = queries.responses(RING), queries.responses(f'{RING}, code=~"5.."')
    for panel in [
        number("Requests", "Responses from the nodes and from the proxy.", "reqps", responses),
        number(
            "Hit ratio",
            "Of the responses that say whether the node had the key.",
            "percentunit",
            queries.hit_ratio(RING),
        ),
        number(
            "Errors",
            "The part of all responses that is 5xx, from the nodes or from the proxy.",
            "percentunit",
            f"{errors} / ({responses} > 0)",
            red_from=0.05,
        ),
        number(
            "Imbalance",
            "The busiest node's requests, over what its weight calls for. 1 is even.",
            "suffix:x",
            f"max({queries.load(RING)})",
            red_from=1.5,
        ).decimals(2),
        number(
            "Nodes down",
            "Nodes that fail the probes of at least one instance.",
            "none",
            f"sum(1 - {gauge('min', 'node_up', RING)})",
            red_from=1,
        ),
        number(
            "Rings in use",
            "Among all the pool's instances. More than 1, and they disagree on where keys go.",
            "none",
            f"count(count by (fingerprint) (ringproxy_ring_info{{{POOL}}}))",
            red_from=2,
        ),
    ]:
        dashboard.with_panel(panel)


def _traffic(dashboard: Dashboard) -> None:
    dashboard.with_row(Row("Traffic"))
    for panel in [
        graph(
            "Requests per node",
            "Responses from each node. Click a line for that node's dashboard.",
            "reqps",
            {"{{node}}": total("requests_total", NODES, "node")},
        ).data_links([DashboardLink("This node's dashboard").url(_NODE_URL)]),
        shares(NODES),
        graph(
            "Load for its weight",
            "Each serving node's requests, over what its weight calls for. 1 is even.",
            "suffix:x",
            {"{{node}}": queries.load(NODES)},
        ),
    ]:
        dashboard.with_panel(panel)


def _speed(dashboard: Dashboard) -> None:
    dashboard.with_row(Row("Hits and latency"))
    for panel in [
        graph(
            "Hit ratio per node",
            "A fill from another cache is a miss here, though the origin is spared.",
            "percentunit",
            {"{{node}}": queries.hit_ratio(NODES, "node")},
        ).max(1),
        graph(
            "Latency",
            "From a request's head to the end of its response.",
            "s",
            queries.percentiles(NODES),
        ),
        graph(
            "p99 latency per node",
            "One slow node stands out here.",
            "s",
            {"{{node}}": queries.latency(0.99, NODES, "node")},
        ),
    ]:
        dashboard.with_panel(panel)


def _faults(dashboard: Dashboard) -> None:
    dashboard.with_row(Row("Health and errors")).with_panel(health(NODES))
    for panel in [
        graph(
            "Responses by status",
            "What the nodes answered, and what the proxy answered itself.",
            "reqps",
            {
                "{{code}}": total("requests_total", NODES, "code"),
                "{{code}} from the proxy": total("local_responses_total", RING, "code"),
            },
        ),
        graph(
            "Failed and rerouted attempts",
            "Clients see a failed attempt only if it cannot be retried.",
            "reqps",
            {
                "failed: {{reason}}": total("upstream_errors_total", NODES, "reason"),
                "rerouted: {{reason}}": total("rerouted_total", NODES, "reason"),
            },
        ),
    ]:
        dashboard.with_panel(panel)


def _ring(dashboard: Dashboard) -> None:
    dashboard.with_row(Row("The ring"))
    for panel in [
        graph(
            "Instances per ring",
            "By fingerprint. Two lines at once are instances that disagree.",
            "none",
            {"{{fingerprint}}": f"count by (fingerprint) (ringproxy_ring_info{{{RING}}})"},
        ).decimals(0),
        graph(
            "Keys changing owner",
            "Keys that one cache has fetched from another, and keys moved between stores.",
            "ops",
            {
                "from {{node}}": total("handoff_requests_total", NODES, "node"),
                "between stores": total("keys_moved_total", RING),
            },
        ),
        graph(
            "Pending invalidations",
            "Purges and deletes that a node has missed. It gets no traffic until it has had them.",
            "short",
            {"{{node}}": gauge("sum", "pending_invalidations", NODES)},
        ).decimals(0),
    ]:
        dashboard.with_panel(panel)


def _replicas(dashboard: Dashboard) -> None:
    dashboard.with_row(Row("Replicas and zones"))
    for panel in [
        graph(
            "Short of replicas",
            "The part of the key space with a replica that is out, or is being repaired.",
            "percentunit",
            {"short": queries.of_ring("short_of_replicas")},
        ).max(1),
        graph(
            "Keys to repair",
            "Those that a store has yet to get from another replica.",
            "short",
            {"keys": queries.of_ring("keys_to_repair")},
        ).decimals(0),
        graph(
            "Serving nodes per zone",
            "The nodes that every instance can use.",
            "none",
            {"zone {{zone}}": queries.by_zone(gauge("min", "node_serving", NODES))},
        ).decimals(0),
        graph(
            "Requests per zone",
            "Responses from each zone's nodes.",
            "reqps",
            {"zone {{zone}}": queries.by_zone(total("requests_total", NODES, "node"))},
        ),
    ]:
        dashboard.with_panel(panel.span(6))
