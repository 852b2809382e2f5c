"""The schema, and schemathesis's search for calls that break its promises."""

import json
import re
import zlib

import pytest
import requests
import schemathesis
from schemathesis.checks import CHECKS, load_all_checks

from config.address import parse_address
from proxy.admin.openapi import describe_api
from proxy.admin.routes import routes
from tests.support.proxy import Proxy

AUTHORIZATION = {"Authorization": "Bearer s3cret"}
MAX_WEIGHT = 100

# Rules that the schema can give only in words, so input that fits it may still break them.
RULES_IN_WORDS = re.compile(
    "must be printable|already a node with|already has the address|applies only to stores"
)
LIMITS = re.compile("must be (greater|less) than|must be a finite|must be a valid number")

CONFIG = {
    "seed": 1,
    "generation": {
        "max-examples": 6,
        "deterministic": True,
        "mode": "all",
        "with-security-parameters": False,  # The token is ours to give; a check leaves it out.
    },
    "parameters": {"path.name": "a", "query.pool": "default"},  # so that calls get past 404
}
load_all_checks()
schema = schemathesis.openapi.from_dict(
    describe_api(routes), config=schemathesis.Config.from_dict(CONFIG)
)


@pytest.fixture(scope="module")
def proxy():
    with Proxy(admin={"token": "s3cret"}, ring={"vnodes": 4}) as proxy:
        proxy.session.headers.update(AUTHORIZATION)
        yield proxy
        assert "Traceback" not in proxy.log


@pytest.fixture(scope="module")
def document(proxy):
    return proxy.call("GET", "/openapi.json", headers={"Authorization": None})


def fields(value):
    """Every (object, key) in a JSON value."""
    if isinstance(value, dict):
        yield from ((value, key) for key in value)
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from fields(item)


def parses(parse, value):
    try:
        parse(str(value))
    except ValueError:
        return False
    return True


def short_forms(body):
    """Every (holder, key) at which PUT /nodes would read a string as nodes."""
    nodes = body.get("nodes") if isinstance(body, dict) else body
    if isinstance(nodes, list):
        return [(nodes, index) for index, node in enumerate(nodes) if isinstance(node, str)]
    return [(body, "nodes")] if nodes and isinstance(body, dict) and isinstance(nodes, str) else []


def confine(body, ours, valid):
    """The proxy probes each address that it is given, and builds a ring for each weight."""
    for holder, key in short_forms(body):
        holder[key] = ours[zlib.crc32(ascii(holder[key]).encode()) % len(ours)]
    for holder, key in fields(body):
        value = holder[key]
        if key == "address" and isinstance(value, str) and (valid or parses(parse_address, value)):
            holder[key] = ours[zlib.crc32(ascii(value).encode()) % len(ours)]
        if key == "weight" and parses(float, value) and float(str(value)) > MAX_WEIGHT:
            holder[key] = type(value)(MAX_WEIGHT)


class ConfinedSession(requests.Session):
    """Checks the very bytes that are about to be sent, whatever has made them."""

    def __init__(self, ours):
        super().__init__()
        self.trust_env = False
        self.ours = ours

    def send(self, request, **options):
        try:
            body = json.loads(request.body or "null")
        except ValueError:
            body = None
        for holder, key in fields(body):
            if key == "address" and parses(parse_address, holder[key]):
                assert holder[key] in self.ours
        assert all(holder[key] in self.ours for holder, key in short_forms(body))
        return super().send(request, **options)


def is_excused(case, response):
    """Whether it is right to refuse the call even if it fits the schema."""
    if response.status_code != 422:
        return response.status_code == 412
    quoted = any(
        key in ("weight", "ramp_seconds") and isinstance(holder[key], str)
        for holder, key in fields(case.body)
    )
    return all(
        RULES_IN_WORDS.search(error["detail"]) or (quoted and LIMITS.search(error["detail"]))
        for error in response.json()["errors"]
    )


def call_and_check(case, proxy, session):
    sending = {"session": session, "headers": AUTHORIZATION}
    response = case.call(proxy.admin_url, **sending)
    excused = ["positive_data_acceptance"] if is_excused(case, response) else []
    case.validate_response(
        response,
        excluded_checks=CHECKS.get_by_names(excused),
        headers=AUTHORIZATION,
        transport_kwargs=sending,
    )
    return response


@schema.exclude(method="POST", path="/upgrade").parametrize()  # Each would take seconds.
def test_schemathesis_finds_no_fault(case, proxy, addresses):
    ours = addresses[2:]
    confine(case.body, ours, valid=case.meta.generation.mode.is_positive)
    if case.method != "GET" or "{name}" in case.path or case.path == "/readyz":
        nodes = [{"name": name, "address": at} for name, at in zip("ab", addresses, strict=False)]
        proxy.call("PUT", "/nodes", {"nodes": nodes})
    with ConfinedSession(ours) as session:
        if call_and_check(case, proxy, session).status_code == 412:
            # A made-up version is nearly always stale, which would leave the change untried.
            case.headers["If-Match"] = "*"
            call_and_check(case, proxy, session)


def test_the_schema_is_valid_and_has_every_call(document):
    assert document == describe_api(routes)
    schema.validate()
    described = {(m.upper(), path) for path, calls in document["paths"].items() for m in calls}
    assert described == {(route.method, route.path) for route in routes}


def test_the_schema_describes_the_token_versions_and_problems(document):
    add = document["paths"]["/nodes"]["post"]
    names = [parameter["name"] for parameter in add["parameters"]]
    assert names == ["pool", "dry_run", "force", "If-Match"]
    assert "ETag" in add["responses"]["201"]["headers"]
    assert list(add["responses"]["412"]["content"]) == ["application/problem+json"]
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    assert document["paths"]["/metrics"]["get"]["security"] == []
