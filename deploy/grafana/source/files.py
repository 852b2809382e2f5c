"""The dashboards as JSON files."""

import json
from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.source.node import node_dashboard
from deploy.grafana.source.overview import overview_dashboard

DIRECTORY = Path(__file__).parents[1] / "dashboards"


def render_all() -> dict[str, str]:
    return {"overview.json": _render(overview_dashboard()), "node.json": _render(node_dashboard())}


def _render(builder: Dashboard) -> str:
    dashboard = json.loads(JSONEncoder().encode(builder.build()))
    for number, panel in enumerate(dashboard["panels"], 1):
        panel["id"] = number
    # The SDK lacks these fields of a Prometheus annotation. The default step is a whole minute.
    for annotation in dashboard["annotations"]["list"]:
        annotation |= {"titleFormat": "The membership changed", "step": "10s"}
    return json.dumps(dashboard, indent=2, sort_keys=True) + "\n"
