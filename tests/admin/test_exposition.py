from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from proxy.admin.exposition import Writer

ODD = 'a"b\\c\n{0}%s é'


def test_the_text_is_what_prometheus_client_would_write():
    counter = CounterMetricFamily("x_sent_total", "Sent.", labels=["node", "code", "pool"])
    counter.add_metric([ODD, "200", ODD], 12_345_678_901)
    gauge = GaugeMetricFamily("x_up", "Up.", labels=["pool"])
    gauge.add_metric([ODD], True)
    histogram = HistogramMetricFamily("x_seconds", "Time.", labels=["node", "pool"])
    histogram.add_metric([ODD, ODD], [("0.0001", 1), ("1.0", 1), ("+Inf", 4)], 2.5e-07)

    class Collector:
        def collect(self):
            return counter, gauge, histogram

    out = Writer("x_", pool=ODD)
    families = [
        out.family("sent_total", "Sent.", ["node", "code"], {(ODD, 200): 12_345_678_901}),
        out.family("up", "Up.", [], {(): True}),
        out.histogram("seconds", "Time.", "node", [0.0001, 1.0], [(ODD, [1, 0, 3], 2.5e-07)]),
    ]
    assert "".join(map(str, families)) == generate_latest(Collector()).decode()
