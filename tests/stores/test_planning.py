"""Random edits and mishaps, in any order, on a model of where each key is. No servers."""

import contextlib
import functools
import itertools
import random

import pytest

from config.node import NodeSpec
from config.settings import Settings
from proxy.ipc.snapshots import Snapshot, StoreView
from proxy.supervisor.cluster.layout import Layout, SharedRing
from proxy.supervisor.errors import Refusal
from proxy.supervisor.state.membership import Membership, RingSpec
from proxy.supervisor.stores.moves import Whereabouts, finish, plan_move, sources, take_over
from proxy.supervisor.stores.recovery import follow_contents
from proxy.supervisor.stores.repair import after_pass
from proxy.supervisor.stores.stamp import Stamp
from proxy.worker.pools.store_link import StoreNode
from proxy.worker.pools.store_router import StoreRouter

KEYS = [b"k%d" % n for n in range(40)]


def node_for(member):
    node = StoreNode(member.name)
    node.id, node.unadmitted = member.store_id, member.unswept
    return node


class Model:
    def __init__(self, placement, seed):
        self.placement, self.chance, self.story = placement, random.Random(seed), []
        self.ports = itertools.count(1)
        self.build = functools.cache(lambda weights: SharedRing(RingSpec(dict(weights)), placement))
        self.places = {}  # the store that has each key
        self.become(Membership(version=1).replace([self.spec(name) for name in "abc"]))
        self.write(KEYS)

    def spec(self, name):
        return NodeSpec(name=name, address=f"127.0.0.1:{next(self.ports)}")

    def become(self, new):
        moving = new.transition
        before = self.build(tuple(moving.before.items())) if moving else None
        self.now, self.layout = new, Layout(new, self.build(tuple(new.weights.items())), before)
        # A store that leaves, or has to join again, takes its keys with it.
        self.places = {key: store for key, store in self.places.items() if store in new.by_store}
        where = Whereabouts.of(new)
        view = StoreView(0, dict(where.holders), new.is_preparing, where.tidying, where.strays)
        after, before = self.layout.after, before or self.layout.after
        snapshot = Snapshot("default", after.view, {}, before.view, stores=view)
        rings = {each.view.fingerprint: each.ring for each in (after, before)}
        self.router = StoreRouter(snapshot, rings, {m.name: node_for(m) for m in new.nodes})

    def unfindable(self):
        def asked(key):
            primary, others = self.router.holders(key)
            return [node.id for node in (primary, *others)]

        return [key for key, store in self.places.items() if store not in asked(key)]

    def write(self, keys=None):
        for key in keys or self.chance.sample(KEYS, 20):
            primary, _ = self.router.holders(key)
            if not primary.unadmitted:
                self.places[key] = primary.id

    def edit(self):
        old, chance = self.now, self.chance
        new, admitted = old, [node.name for node in old.nodes if not node.unswept]
        with contextlib.suppress(Refusal):
            for _ in range(chance.choice([1, 1, 2, 3])):
                name = chance.choice(list(new.by_name))
                verb, *arguments, options = chance.choice(
                    [
                        *self.more_edits(name),
                        *[("add", self.spec(chance.choice("abcdef")), {})] * 2,
                        ("remove", name, {}) if len(new.nodes) > 1 else ("drain", name, {}),
                        ("drain", name, {}),
                        ("cancel_drain", name, {}),
                        ("update", name, {"weight": chance.choice([1, 2])}),
                        ("update", name, {"address": self.spec(name).address}),
                        ("update", name, {"keys": "wipe"}),
                    ]
                )
                new = getattr(new, verb)(*arguments, **options)
            answering = admitted if chance.random() < 0.7 else []
            planned = plan_move(old, new, self.placement, answering, untidy=False)
            if planned.weights:
                self.become(planned)

    def more_edits(self, name):
        return []

    def admit(self):
        if joiners := self.now.joiners:
            name, lacking = self.chance.choice(joiners).name, self.now.epoch + 1
            new = self.now.update(name, unswept=False, keys=None, lacking=lacking)
            self.become(finish(self.now, new, Whereabouts.of(self.now), self.placement))

    def rename(self):
        """A node that joins proves to be the server of one that leaves."""
        leavers = [node.name for node in self.now.nodes if node.draining and not node.unswept]
        if leavers and self.now.joiners:
            heirs = {self.chance.choice(leavers): self.chance.choice(self.now.joiners).name}
            self.become(take_over(self.now, heirs, self.placement))

    def go_back(self):
        """A member's server comes back with the stamp of a former member."""
        if admitted := [node.name for node in self.now.nodes if not node.unswept]:
            found = {self.chance.choice(admitted): Stamp(pool="", store="former")}
            self.become(follow_contents(self.now, found, (), (), self.placement))

    def move(self):
        """Some of the keys; or all, which ends the transition."""
        if self.now.transition and not self.now.is_preparing:
            is_last, names = self.chance.random() < 0.5, sources(self.now, self.placement)
            for key, store in self.places.items():
                name = self.now.by_store[store].name
                if name in names and (is_last or self.chance.random() < 0.5):
                    self.places[key] = self.now.by_name[self.layout.destination(name, key)].store_id
            if is_last:
                count = len(self.places)
                self.become(self.now.settled())
                assert len(self.places) == count, self.story


class ReplicatedModel(Model):
    """`places` has the set of stores that hold each key. Each copy is taken to be current."""

    def become(self, new):
        self.now = new = new if self.story else new.but(replicas=2)
        layout = getattr(self, "layout", None) or Layout.blank(self.placement)
        self.layout, _ = layout.successor(new)
        held = {key: stores & new.by_store.keys() for key, stores in self.places.items()}
        self.places = {key: stores for key, stores in held.items() if stores}

    def ids(self, names):
        return {self.now.by_name[name].store_id for name in names}

    def unfindable(self):
        """A copy that no write would reach could go stale. A complete node must have the key."""

        def is_sound(key, stores):
            places = self.layout.replicas.of(key)
            return self.ids(places.names[: places.complete]) <= stores <= self.ids(places.names)

        return [key for key, stores in self.places.items() if not is_sound(key, stores)]

    def write(self, keys=None):
        for key in keys or self.chance.sample(KEYS, 20):
            if (places := self.layout.replicas.of(key)).primary:
                self.places[key] = self.ids([places.primary, *places.secondaries])

    def more_edits(self, name):
        zone, replicas = self.chance.choice(["x", "y", None]), self.chance.choice([2, 3])
        return [("update", name, {"zone": zone}), ("but", {"replicas": replicas})]

    def mark(self):
        node = self.chance.choice(self.now.nodes)
        marks = {"away": False, "lacking": self.now.epoch + 1} if node.away else {"away": True}
        if not node.unswept:
            self.become(self.now.update(node.name, **marks))

    def move(self):
        """A pass over some of the keys; or all, which is then put on record."""
        is_whole = self.chance.random() < 0.6
        for key, stores in self.places.items():
            places = self.layout.replicas.of(key)
            if places.primary and (is_whole or self.chance.random() < 0.5):
                stores |= self.ids([places.primary, *places.secondaries])
                stores -= set() if self.now.is_preparing else self.ids(places.former)
        if is_whole:
            count = len(self.places)
            self.become(after_pass(self.layout, set()))
            assert len(self.places) == count, self.story


def test_with_replicas_every_copy_is_kept_in_step_after_every_step():
    placement = Settings(ring={"vnodes": 16}).ring.build_placement()
    for seed in (*range(25), 346, 426, 1503, 1521):
        model = ReplicatedModel(placement, seed)
        steps = ["edit", "write", "admit", "move"] * 3 + ["rename", "go_back", "mark"]
        for step in model.chance.choices(steps, k=40):
            model.story.append(step)
            getattr(model, step)()
            model.story.append(model.now.model_dump_json(exclude_defaults=True))
            assert not model.unfindable(), (seed, *model.story[-8:])


@pytest.mark.parametrize("name", ["default", "ketama"])
def test_every_key_can_be_found_after_every_step(name):
    placement = Settings(ring={"placement": name}).ring.build_placement()
    for seed in range(80):
        model = Model(placement, seed)
        steps = ["edit", "write", "admit", "move"] * 3 + ["rename", "go_back"]
        for step in model.chance.choices(steps, k=40):
            getattr(model, step)()
            model.story.append(f"{step}: {model.now.model_dump_json(exclude_defaults=True)}")
            assert not model.unfindable(), (seed, *model.story[-5:])
