"""The stored document. Every later release must be able to read what this one writes."""

import json
import secrets
from datetime import UTC, datetime
from typing import Any, Self

from pydantic import Field, ValidationError
from pydantic_core import from_json

from config.node import NodeSpec
from config.pool import PoolSettings
from config.types import Model
from config.wording import dotted, explain
from proxy.supervisor.errors import Invalid, StartError
from proxy.supervisor.state.membership import Membership
from ring import RingError, check_weights

FORMAT = 2
MAX_HISTORY = 200


class Event(Model):
    """One change of membership."""

    version: int
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    source: str = Field(description="What asked for the change, such as api, config or dns.")
    summary: str
    moved: float = Field(description="The fraction of the key space that changed owner.")
    id: str = Field(default_factory=lambda: secrets.token_hex(8))


class State(Model):
    format: int = 1  # the oldest that can express the rest; `dump` sees to it
    shape: dict[str, Any] = Field(default_factory=dict)  # see `shape_of`
    membership: Membership = Membership()
    configured: tuple[NodeSpec, ...] = ()  # the config's `nodes`, as last read
    history: tuple[Event, ...] = ()  # the oldest first

    def after(self, event: Event, membership: Membership) -> Self:
        return self.but(membership=membership, history=(*self.history, event)[-MAX_HISTORY:])

    def check_fit(self, settings: PoolSettings, takes_config: bool) -> None:
        """Raise a Refusal if the nodes, or the edits of their list, do not suit the settings."""
        old = new = self.membership
        if takes_config and settings.configured_nodes is not None:
            new = old.reconfigure(self.configured, settings.configured_nodes)
        new.check_growth(old, settings.backend)
        try:
            for weights in (*old.all_weights, new.weights):
                check_weights(weights, settings.ring.build_placement())
        except RingError as error:
            raise Invalid(f"the nodes do not suit these `ring` settings: {error}") from None

    @property
    def uses_replicas_or_zones(self) -> bool:
        membership, transition = self.membership, self.membership.transition
        has_zones = any(node.zone for node in (*membership.nodes, *self.configured))
        return membership.is_replicated or has_zones or bool(transition and transition.zones)

    def dump(self) -> bytes:
        membership = self.membership
        is_new = membership.epoch or any(node.id or node.keys for node in membership.nodes)
        update = {"format": 2 if is_new or self.uses_replicas_or_zones else 1}
        return self.model_copy(update=update).model_dump_json().encode()

    @classmethod
    def parse(cls, document: bytes, where: str) -> Self:
        try:
            content = from_json(document, allow_inf_nan=False)
            if content["format"] > FORMAT:
                raise StartError(f"{where} was written by a newer release of ringproxy")
            if "membership" not in content:
                raise StartError(f"{where} is damaged: it has no membership")
            return cls.model_validate(content)
        except ValidationError as error:
            location, cause = explain(error)[0]
            raise StartError(f"{where} is damaged: {dotted(location)}: {cause}") from None
        except (ValueError, KeyError, TypeError):
            raise StartError(f"{where} is damaged: it is not ringproxy's JSON") from None


def shape_of(settings: PoolSettings) -> dict[str, Any]:
    """The settings that decide, along with the membership, where a request goes."""
    # Only those in use are listed, since 0.1.0 refuses a shape that has names which it lacks.
    newer = {
        "query.ignore": sorted(set(settings.query.ignore)),
        "query.sort": settings.query.sort,
        "ring.hash_tag": settings.ring.hash_tag,
    }
    shape: dict[str, Any] = {name: value for name, value in newer.items() if value}
    if settings.uses("store.") and settings.moves_keys != bool(settings.store.key_prefix):
        shape["store.move_keys"] = settings.moves_keys
    return shape | {
        "backend": settings.backend,
        "key": list(settings.key),
        "ring.placement": settings.ring.placement,
        "ring.vnodes": settings.ring.vnodes,
        "ring.key_hash": settings.ring.key_hash,
        "store.key_prefix": settings.store.key_prefix,
        "store.database": settings.store.database,
    }


def shape_differences(ours: dict[str, Any], theirs: dict[str, Any], whose: str) -> str:
    return "; ".join(
        f"{name} is {json.dumps(ours.get(name))} here but {json.dumps(theirs.get(name))} in {whose}"
        for name in theirs | ours
        if theirs and ours.get(name) != theirs.get(name)
    )
