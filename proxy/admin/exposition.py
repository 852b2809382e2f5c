"""Prometheus's text format, byte for byte as prometheus-client writes it.

That library checks and sorts the labels of each line anew, which is slow with 1,000 nodes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client.utils import floatToGoString

_number: Callable[[float], str] = floatToGoString


@dataclass
class Family:
    name: str
    kind: str
    text: str
    lines: list[str]

    def __str__(self) -> str:
        head = f"# HELP {self.name} {self.text}\n# TYPE {self.name} {self.kind}\n"
        return head + "".join(self.lines)


class Writer:
    """Makes families whose every series has certain labels, beside its own."""

    def __init__(self, prefix: str, **common: str) -> None:
        self._prefix = prefix
        self._common = common

    def family(
        self, name: str, text: str, labels: list[str], values: Mapping[Any, float]
    ) -> Family:
        """A counter if the name says so, or else a gauge. Keys of `values` are labels' values."""
        name, form = self._prefix + name, self._form(labels)
        lines = [
            f"{name}{form(*map(_escape, key)) if type(key) is tuple else form(_escape(key))}"
            f" {_number(value)}\n"
            for key, value in values.items()
        ]
        return Family(name, "counter" if name.endswith("_total") else "gauge", text, lines)

    def histogram(
        self,
        name: str,
        text: str,
        label: str,
        bounds: Sequence[float],
        values: Iterable[tuple[str, list[int], float]],
    ) -> Family:
        """Each value is its label's, the count in each bucket and beyond the last, and the sum."""
        name, form, lines = self._prefix + name, self._form([label]), []
        # `le` comes before the other labels that we have.
        starts = [f'{name}_bucket{{le="{bound}",' for bound in [*bounds, "+Inf"]]
        for key, counts, total in values:
            labels = form(_escape(key))
            rest, running = labels[1:], list(map(_number, accumulate(counts)))
            lines += [f"{start}{rest} {n}\n" for start, n in zip(starts, running, strict=True)]
            lines.append(f"{name}_count{labels} {running[-1]}\n")
            lines.append(f"{name}_sum{labels} {_number(total)}\n")
        return Family(name, "histogram", text, lines)

    def _form(self, labels: list[str]) -> Callable[..., str]:
        """A function from the labels' values to the labels in their braces, in order of name."""
        values = {label: f"{{{index}}}" for index, label in enumerate(labels)}
        for label, value in self._common.items():
            values[label] = _escape(value).replace("{", "{{").replace("}", "}}")
        pairs = ",".join(f'{label}="{values[label]}"' for label in sorted(values))
        return ("{{" + pairs + "}}" if pairs else "").format


def _escape(value: object) -> str:
    return str(value).replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
