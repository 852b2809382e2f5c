"""Whether a Lua script writes only the keys that it is given, as far as its text shows.

Only those are copied to replicas. This guards against a mistake, and not against a client that
means to get round it.
"""

import re
from itertools import pairwise
from typing import Final

from proxy.protocols.resp.commands import SPECS

_SPECS: Final = {spec.name: spec for spec in SPECS}
# A comment, or a string. Each may be cut short, so that no match can fail after a long search.
_TEXT: Final = re.compile(
    r"""(?:--)?\[(=*+)\[.*?(?:\]\1\]|\Z)|--[^\n]*|"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?""", re.S
)
_CALL: Final = re.compile(r"\b(?:redis|server)\s*+\.\s*+p?call\s*+\(")
# The means to call are passed on, or KEYS is changed.
_EVASIONS: Final = re.compile(
    r"\bredis\b\s*+(?!\.)|\.\s*+p?call\b\s*+(?!\()|\bKEYS\s*+(?:\[[^\]]{1,60}\]\s*+)?=(?!=)|insert\s*+\(\s*+KEYS\b"
)
_GIVEN: Final = r"KEYS\s*+\[[^\]\[]{1,60}\]"
_ALL_GIVEN: Final = r"(?:table\.)?unpack\s*+\(\s*+KEYS\b[^()]{0,60}\)"
_ASSIGNED: Final = re.compile(r"\b(\w++(?:\s*+,\s*+\w++){0,20}+)\s*+=(?!=)\s*+")
_VALUE: Final = re.compile(rf"({_GIVEN})\s*+(?!\.\.|or\b|and\b|:)(,\s*+)?")
_LOOP: Final = re.compile(r"\bfor\s++\w++\s*+,\s*+(\w++)\s++in\s++i?pairs\s*+\(\s*+KEYS\s*+\)")
_BOUND: Final = re.compile(
    r"\bfor\s([\w\s,]{1,200}?)\bin\b|\bfunction\b[\w\s.:]{0,100}\(([^()]{0,200})"
)
_LONGEST_CALL: Final = 1000


def writes_only_its_keys(script: bytes) -> bool:
    code = _TEXT.sub(_blank, script.decode("latin-1"))
    if _EVASIONS.search(code):
        return False
    names = _names_of_keys(code)
    for call in _CALL.finditer(code):
        command, *arguments = _arguments(code[call.end() : call.end() + _LONGEST_CALL])
        spec = _SPECS.get(command.strip("'").lower())
        if (spec and not spec.writes) or command.lower() in ("'time'", "'publish'"):
            continue
        keys = arguments[:1]
        if spec is None and not command.startswith("'") and not arguments:
            return False
        if spec and not spec.has_one_key:
            last = spec.last if spec.last > 0 else len(arguments)
            keys = arguments[spec.first - 1 : last : spec.step] if spec.first else arguments[1:2]
        keys += [key for word, key in pairwise(arguments) if word.upper().startswith("'STORE")]
        if not all(key in names or re.fullmatch(f"{_GIVEN}|{_ALL_GIVEN}", key) for key in keys):
            return False
    return True


def _blank(text: re.Match[str]) -> str:
    """A comment goes, and of a string only one word stays, which may be a command's name."""
    if text[0].startswith("--"):
        return " "
    return f"'{text[0][1:-1]}'" if text[0][1:-1].replace("_", "").isalnum() else "''"


def _names_of_keys(code: str) -> set[str]:
    """The variables that are given nothing but one of KEYS."""
    names: set[str] = set(_LOOP.findall(code))
    bound = (loop or parameters for loop, parameters in _BOUND.findall(_LOOP.sub("", code)))
    spoiled = {name.strip() for some in bound for name in some.split(",")}
    for assignment in _ASSIGNED.finditer(code):
        at: int | None = assignment.end()
        for name in assignment[1].split(","):
            value = None if at is None else _VALUE.match(code, at)
            (names if value else spoiled).add(name.strip())
            at = value.end() if value and value[2] else None
    return names - spoiled


def _arguments(text: str) -> list[str]:
    """Those of a call, from just after its opening bracket."""
    arguments, depth, start = [], 0, 0
    for mark in re.finditer(r"[][(){},]", text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth < 0 or (mark[0] == "," and not depth):
            arguments.append(text[start : mark.start()].strip())
            start = mark.end()
        if depth < 0:
            return arguments
    return [*arguments, text[start:].strip()]
