"""The dashboard of one node."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from deploy.grafana.source import queries
from deploy.grafana.source.parts import frame, graph, health, number, shares
from deploy.grafana.source.queries import NODE, gauge, total


def node_dashboard() -> Dashboard:
    dashboard = frame("ringproxy: node", "ringproxy-node", one_node=True)
    for add_section in (_headlines, _traffic, _faults):
        add_section(dashboard)
    return dashboard


def _headlines(dashboard: Dashboard) -> None:
    for panel in [
        number("Requests", "Responses from the node.", "reqps", total("requests_total", NODE)),
        number(
            "Hit ratio",
            "Of the responses that say whether the node had the key.",
            "percentunit",
            queries.hit_ratio(NODE),
        ),
        number("Weight", "0 while the node drains.", "none", gauge("max", "node_weight", NODE)),
        number(
            "Share of the ring",
            "The node's part of the key space, once any transition is over.",
            "percentunit",
            gauge("max", "node_share", NODE),
        ),
        number(
            "Load for its weight",
            "The node's requests, over what its weight calls for. 1 is even.",
            "suffix:x",
            queries.load(NODE),
            red_from=1.5,
        ).decimals(2),
        number(
            "Pending invalidations",
            "Purges and deletes that the node has missed. It gets no traffic until it has them.",
            "short",
            gauge("sum", "pending_invalidations", NODE),
            red_from=1,
        ),
    ]:
        dashboard.with_panel(panel)


def _traffic(dashboard: Dashboard) -> None:
    for panel in [
        graph(
            "Responses by status",
            "What the node answered.",
            "reqps",
            {"{{code}}": total("requests_total", NODE, "code")},
        ),
        shares(NODE),
        graph(
            "Hits, misses and handoffs",
            "A handoff is a request for a key that the node used to own.",
            "reqps",
            {
                "{{result}}": total("cache_results_total", NODE, "result"),
                "handoff": total("handoff_requests_total", NODE),
            },
        ),
        graph(
            "Latency",
            "From a request's head to the end of its response.",
            "s",
            queries.percentiles(NODE),
        ),
        graph(
            "Requests in flight",
            "At the moment of each scrape. It climbs when the node slows down.",
            "short",
            {"{{instance}}": f"ringproxy_inflight_requests{{{NODE}}}"},
        ),
        graph(
            "Bandwidth",
            "Bodies only.",
            "Bps",
            {
                "from the node": total("response_bytes_total", NODE),
                "to the node": total("request_bytes_total", NODE),
            },
        ),
    ]:
        dashboard.with_panel(panel)


def _faults(dashboard: Dashboard) -> None:
    dashboard.with_panel(health(NODE))
    for panel in [
        graph(
            "Failed attempts",
            "Attempts that got no whole response, whether or not they were retried.",
            "reqps",
            {"{{reason}}": total("upstream_errors_total", NODE, "reason")},
        ),
        graph(
            "Rerouted requests",
            "Requests for the node's keys that went to another node.",
            "reqps",
            {"{{reason}}": total("rerouted_total", NODE, "reason")},
        ),
    ]:
        dashboard.with_panel(panel)
