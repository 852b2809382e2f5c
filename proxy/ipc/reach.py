"""Which hosts could be routed to a pool."""

from dataclasses import dataclass

from config.address import fits

# The routes' hosts in order, each with whether it leads to the pool or away from it.
Rules = tuple[tuple[str, bool], ...]


@dataclass(frozen=True)
class FormerReach:
    """The rules that one listener had."""

    listener: str
    rules: Rules
    until: float  # Unix time

    def includes(self, host: str) -> bool:
        """No host stands for every one."""
        return (
            next((is_here for pattern, is_here in self.rules if fits(pattern, host)), False)
            or not host
        )
