"""Which hosts can be routed to a pool."""

from dataclasses import dataclass

from config.address import fits

# A route's hosts in order, each with whether it leads to the pool or away from it.
Rules = tuple[tuple[str, bool], ...]


@dataclass(frozen=True)
class FormerReach:
    """The hosts that could be routed to a pool, and no longer can."""

    was: Rules
    now: Rules
    until: float  # Unix time

    def includes(self, host: str) -> bool:
        """No host stands for every one."""
        return not host or (_leads_here(self.was, host) and not _leads_here(self.now, host))


def _leads_here(rules: Rules, host: str) -> bool:
    return next((is_here for pattern, is_here in rules if fits(pattern, host)), False)
