"""The figures of a throughput run, in the form in which they are saved."""

from collections import Counter
from statistics import median

from pydantic import BaseModel

from bench.cases import Case
from bench.measure import Sample

OURS = "ringproxy"


class CaseResult(BaseModel):
    """`rounds` has no entry for a peer that cannot do the case."""

    case: Case
    rounds: dict[str, list[Sample]]

    def medians(self) -> dict[str, Sample]:
        return {peer: _summarize(samples) for peer, samples in self.rounds.items()}

    def ratio(self, peer: str, figure: str) -> float | None:
        """Our median of one of a Sample's figures, over a peer's."""
        medians = self.medians()
        if OURS not in medians or peer not in medians or not getattr(medians[peer], figure):
            return None
        return getattr(medians[OURS], figure) / getattr(medians[peer], figure)


class Run(BaseModel):
    hardware: str
    versions: dict[str, str]
    peers: list[str]
    rounds: int
    seconds: int
    results: list[CaseResult] = []

    @property
    def rivals(self) -> list[str]:
        """The peers that we have ratios to."""
        return [peer for peer in self.peers if peer != OURS] if OURS in self.peers else []

    @property
    def failed(self) -> bool:
        return any(s.errors for result in self.results for s in result.medians().values())


def _summarize(samples: list[Sample]) -> Sample:
    """Medians, but the sum of the errors: a median would hide a bad round."""
    return Sample(
        requests_per_second=median(s.requests_per_second for s in samples),
        cpu_us_per_request=median(s.cpu_us_per_request for s in samples),
        p99_ms=median(s.p99_ms for s in samples),
        proxy_core_busy=median(s.proxy_core_busy for s in samples),
        load_core_busy=median(s.load_core_busy for s in samples),
        errors=dict(sum((Counter(s.errors) for s in samples), Counter())),
    )
