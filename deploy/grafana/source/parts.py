"""The frame that both dashboards have, and the kinds of panel in it."""

from collections.abc import Mapping
from string import ascii_uppercase
from typing import TypeVar

from grafana_foundation_sdk.builders import common, prometheus, stat, statetimeline, timeseries
from grafana_foundation_sdk.builders import dashboard as build
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model

from deploy.grafana.source import queries

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")

# What a link from one dashboard to the other keeps.
CHOICES = "&".join(f"${{{name}:queryparam}}" for name in ("datasource", "job", "pool", "instance"))

Panel = TypeVar("Panel", stat.Panel, statetimeline.Panel, timeseries.Panel)


def frame(title: str, uid: str, one_node: bool) -> build.Dashboard:
    """A dashboard with its variables, annotations and links, and no panels yet."""
    node = _listed("node", f"ringproxy_node_up{{{queries.RING}}}")
    unlabelled = _computed("or_unlabelled", queries.or_unlabelled())
    other = "overview" if one_node else "node"
    changes = f"max(changes(ringproxy_ring_version{{{queries.RING}}}[$__rate_interval])) > 0"
    return (
        build.Dashboard(title)
        .uid(uid)
        .tags(["ringproxy"])
        .time("now-15m", "now")
        .refresh("10s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(
            build.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        # One job and one pool at a time, since together they name a ring.
        .with_variable(_listed("job", "ringproxy_ring_info"))
        .with_variable(_computed("pool", queries.pools()))
        .with_variable(unlabelled.hide(model.VariableHide.HIDE_VARIABLE))
        .with_variable(_any_of(_listed("instance", f"ringproxy_ring_info{{{queries.POOL}}}")))
        .with_variable(node if one_node else _any_of(node))
        .annotation(
            build.AnnotationQuery()
            .name("Ring changes")
            .datasource(SOURCE)
            .icon_color("purple")
            .expr(changes)
        )
        .link(
            build.DashboardLink(f"ringproxy: {other}")
            .type(model.DashboardLinkType.LINK)
            .icon("dashboard")
            .url(f"/d/ringproxy-{other}?{CHOICES}")
            .keep_time(True)
        )
    )


def _variable(label: str, query: str) -> build.QueryVariable:
    return (
        build.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )


def _computed(label: str, expression: str) -> build.QueryVariable:
    """A label's values in the result of an expression, which `label_values` does not take."""
    return _variable(label, f"query_result({expression})").regex(f'/{label}="([^"]+)"/')


def _listed(label: str, series: str) -> build.QueryVariable:
    return _variable(label, f"label_values({series}, {label})")


def _any_of(variable: build.QueryVariable) -> build.QueryVariable:
    everything = model.VariableOption(text="All", value="$__all")
    return variable.multi(True).include_all(True).all_value(".*").current(everything)


def _fill(panel: Panel, title: str, text: str, unit: str, series: Mapping[str, str]) -> Panel:
    """`series` maps legends to queries."""
    for letter, (legend, expression) in zip(ascii_uppercase, series.items(), strict=False):
        query = prometheus.Dataquery().ref_id(letter).expr(expression).legend_format(legend)
        # A stat shows the present, and not the last value that there was.
        panel.with_target(query.instant() if isinstance(panel, stat.Panel) else query.range())
    return panel.title(title).description(text).unit(unit).datasource(SOURCE)


def number(
    title: str, text: str, unit: str, expression: str, red_from: float | None = None
) -> stat.Panel:
    steps = [model.Threshold(color="text")]
    if red_from is not None:
        steps = [model.Threshold(color="green"), model.Threshold(red_from, "red")]
    return (
        _fill(stat.Panel(), title, text, unit, {title: expression})
        .span(4)
        .height(4)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .color_mode(styles.BigValueColorMode.VALUE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(build.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def graph(title: str, text: str, unit: str, series: Mapping[str, str]) -> timeseries.Panel:
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(styles.LegendDisplayMode.LIST)
        .placement(styles.LegendPlacement.BOTTOM)
    )
    tooltip = (
        common.VizTooltipOptions()
        .mode(styles.TooltipDisplayMode.MULTI)
        .sort(styles.SortOrder.DESCENDING)
    )
    return (
        _fill(timeseries.Panel(), title, text, unit, series)
        .span(8)
        .height(8)
        .min(0)
        .show_points(styles.VisibilityMode.NEVER)
        .legend(legend)
        .tooltip(tooltip)
    )


def shares(selector: str) -> timeseries.Panel:
    dashes = model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})
    return graph(
        "Share of traffic and of the ring",
        "A node's part of all requests and, dashed, of the key space. Hot keys open a gap.",
        "percentunit",
        {
            "{{node}} traffic": queries.traffic_share(selector),
            "{{node}} ring": queries.ring_share(selector),
        },
    ).override_by_query("B", [dashes])


def health(selector: str) -> statetimeline.Panel:
    text = (
        "The worst that any instance reports. A node is held back while it is disabled, "
        "has invalidations to catch up on, or is a store whose contents are being checked."
    )
    states = {"0": ("down", "red"), "1": ("held back", "yellow"), "2": ("serving", "green")}
    names = model.ValueMap({key: model.ValueMappingResult(*look) for key, look in states.items()})
    return (
        _fill(statetimeline.Panel(), "Health", text, "none", {"{{node}}": queries.health(selector)})
        .span(8)
        .height(8)
        .mappings([names])
        # Coloured by thresholds, which is the default, a timeline ignores its mappings.
        .color_scheme(build.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("gray"))
    )
