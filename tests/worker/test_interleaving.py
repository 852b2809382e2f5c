"""Seeded chaos: valid, truncated and malformed messages, split and interleaved at random.

h11 reads everything that the proxy writes, on both sides.
"""

import random
import re

import h11
import pytest

from proxy.ipc.messages import Availability
from tests.support.rig import Rig, http

FAULTS = ("truncate", "corrupt")


def chunked(body, chance):
    cut = chance.randint(0, len(body))
    pieces = [b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (body[:cut], body[cut:]) if piece]
    return b"".join(pieces) + http(chance.choice(["0||", "0|Sum: 1||"]))


def framed(head, body, chance):
    if chance.random() < 0.4:
        return http(f"{head}|Transfer-Encoding: chunked||") + chunked(body, chance)
    return http(f"{head}|Content-Length: {len(body)}||") + body


def content_for(tag, chance):
    """Content that looks like framing, and that says whose it is throughout."""
    return (tag + http("|0||HTTP/1.1 200 OK||")) * chance.choice([1, 1, 1, 40, 4000])


def spoil(data, fault, chance):
    at = chance.randrange(min(len(data), 200))
    if fault == "truncate":
        return data[:at]
    return (
        data[:at] + chance.choice([b"\0", b"\n", b"\r", b" ", b"\xff", b"", b"9"]) + data[at + 1 :]
    )


class Party:
    """One end of a connection, with bytes to send in pieces of random size."""

    def __init__(self, wire, chance):
        self.wire, self.chance = wire, chance
        self.outbox, self.then_shut = b"", False

    async def speak(self):
        if self.outbox:
            size = self.chance.choice([1, 3, 20, 100, 30_000, 200_000])
            data, self.outbox = self.outbox[:size], self.outbox[size:]
            await self.wire.send(data)
        elif self.then_shut:
            self.then_shut = False
            await self.wire.shut()


class Customer(Party):
    def __init__(self, wire, chance, number, faulty):
        super().__init__(wire, chance)
        self.expected = []
        for n in range(chance.randint(1, 4)):
            method, tag = chance.choice(["GET", "GET", "HEAD", "PUT", "POST"]), f"/c{number}-{n}"
            head = f"{method} {tag} HTTP/1.1|Host: h"
            body = content_for(tag.encode(), chance)
            message = framed(head, body, chance) if method[0] == "P" else http(head + "||")
            self.expected.append((method, tag.encode()))
            self.outbox += message
        self.prefix = f"/c{number}-".encode()
        self.honest = not faulty or chance.random() < 0.6
        if not self.honest:
            self.outbox = spoil(self.outbox, chance.choice(FAULTS), chance)
        self.then_shut = chance.random() < 0.3 or not self.honest

    def responses(self):
        """(status, tag, body) for each whole response."""
        data, found = self.wire.output, []
        for method, _ in self.expected:
            parser = h11.Connection(h11.CLIENT)
            parser.send(h11.Request(method=method, target="/", headers=[("Host", "h")]))
            parser.receive_data(data or b"H")
            body = b""
            while not isinstance(event := parser.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    return found
                if isinstance(event, h11.Response):
                    status, tag = event.status_code, dict(event.headers).get(b"tag")
                elif isinstance(event, h11.Data):
                    body += event.data
            found.append((status, tag, body))
            data = parser.trailing_data[0]
        assert data == b"", "more responses than requests"
        return found


class Cache(Party):
    def __init__(self, wire, chance, faulty, log):
        super().__init__(wire, chance)
        self.faulty, self.log = faulty, log
        self.parser = h11.Connection(h11.SERVER)

    def listen(self):
        data, self.wire.output = self.wire.output, b""
        if not data:
            return
        self.parser.receive_data(data.replace(b"\xff", b"x"))  # We relay raw bytes; h11 won't.
        while (event := self.parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                self.request = event
                self.log.append((event.method, event.target))
            elif isinstance(event, h11.EndOfMessage):
                assert self.parser.trailing_data[0] == b"", "a request before the last was answered"
                self.parser = h11.Connection(h11.SERVER)
                self.respond(self.request.target)

    def respond(self, tag):
        chance, head = self.chance, f"HTTP/1.1 200 OK|Tag: {tag.decode()}"
        if self.request.method == b"HEAD":
            message = http(f"{head}|Content-Length: 5||")
        elif chance.random() < 0.15:
            message, self.then_shut = http(f"{head}||") + content_for(tag, chance), True
        else:
            message = framed(head, content_for(tag, chance), chance)
        if chance.random() < 0.15:
            message = http("HTTP/1.1 103 Hints||") + message
        if self.faulty and chance.random() < 0.3:
            fault = chance.choice(["truncate", "truncate", "garbage"])
            spoiled = spoil(message, fault, chance) if fault == "truncate" else b"\0" + message
            message, self.then_shut = spoiled, True
        self.outbox += message


async def play(seed, faulty):
    chance, log = random.Random(seed), []
    async with Rig("abc", upstream={"max_connections": chance.choice([1, 2, 100])}) as rig:
        customers = [Customer(rig.client(), chance, n, faulty) for n in range(4)]
        caches = []
        for _ in range(20_000):
            caches += [Cache(wire, chance, faulty, log) for wire in rig.upstreams[len(caches) :]]
            for cache in caches:
                cache.listen()
            parties = [party for party in customers + caches if not party.wire.closed]
            speakers = [party for party in parties if party.outbox or party.then_shut]
            if not speakers:
                if not any(party.wire.get_write_buffer_size() for party in parties):
                    break
                for party in parties:
                    await party.wire.block(False)
            elif (roll := chance.random()) < 0.85:
                await chance.choice(speakers).speak()
            elif roll < 0.96:
                await chance.choice(parties).wire.block(chance.random() < 0.4)
            elif roll < 0.98:
                await rig.after(0.3)
            elif faulty and roll < 0.99:
                await chance.choice(parties).wire.drop()
            elif faulty:
                rig.refusing = set(chance.sample("abc", chance.randint(0, 2)))
                rig.publish(**{chance.choice("abc"): chance.choice(list(Availability))})

        for customer in customers:
            if customer.honest:  # No hang: every request is answered, with no deadline's help.
                assert customer.wire.ended or len(customer.responses()) == len(customer.expected)
        for seconds in range(100, 1200, 100):
            await rig.after(seconds)
        assert all(party.wire.closed for party in customers + caches)
        assert (rig.context.clients, rig.pool.traffic(1).inflight) == (set(), {})
    return customers, log


@pytest.mark.parametrize("seeds", [range(n, n + 100) for n in (0, 100)], ids=str)
async def test_valid_messages_all_arrive_whole_and_in_order(seeds):
    for seed in seeds:
        customers, log = await play(seed, faulty=False)
        for customer in customers:
            responses = customer.responses()
            assert [r[:2] for r in responses] == [(200, tag) for _, tag in customer.expected], seed
            for (method, tag), (_, _, body) in zip(customer.expected, responses, strict=True):
                assert body.replace(tag + http("|0||HTTP/1.1 200 OK||"), b"") == b"", seed
                assert bool(body) == (method != "HEAD"), seed
        assert len(log) == len(set(log)), seed


@pytest.mark.parametrize("seeds", [range(n, n + 200) for n in (0, 200, 400)], ids=str)
async def test_whatever_goes_wrong_nothing_hangs_leaks_or_reaches_the_wrong_client(seeds):
    for seed in seeds:
        customers, log = await play(seed, faulty=True)
        for customer in customers:
            if customer.honest:
                assert set(re.findall(rb"/c\d-", customer.wire.output)) <= {customer.prefix}, seed
                for (_, tag), (status, got, _) in zip(
                    customer.expected, customer.responses(), strict=False
                ):
                    assert got == tag or status in (502, 503, 504), seed
        honest = tuple(customer.prefix for customer in customers if customer.honest)
        posts = [tag for method, tag in log if method == b"POST" and tag.startswith(honest)]
        assert len(posts) == len(set(posts)), seed
