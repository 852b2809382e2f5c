"""The syntax of key templates, such as `{host}{path}` or `user-{cookie:id}`."""

import re
from dataclasses import dataclass

TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"

_ARGUMENTS = {
    "uri": "",
    "path": "",
    "host": "",
    "client_ip": "",
    "header": f":{TOKEN}",
    "query": r":[^\s&=]+",
    "cookie": f":{TOKEN}",
    "segment": r":[1-9][0-9]{0,3}",
}
_HELP = (
    "use {uri}, {path}, {host}, {client_ip}, {header:NAME}, {query:NAME}, {cookie:NAME} "
    "or {segment:N}, with N from 1"
)


@dataclass(frozen=True)
class Field:
    """One `{kind:argument}` of a template."""

    kind: str
    argument: str = ""


def parse_template(template: str) -> list[str | Field]:
    """Split a template into its text and its fields."""
    parts: list[str | Field] = []
    for piece in re.split(r"(\{[^{}]*\})", template):
        if piece.startswith("{") and piece.endswith("}"):
            kind, colon, argument = piece[1:-1].partition(":")
            if kind not in _ARGUMENTS or not re.fullmatch(_ARGUMENTS[kind], colon + argument):
                raise ValueError(f"{piece!r} is not a field of a key; {_HELP}")
            parts.append(Field(kind, argument))
        elif "{" in piece or "}" in piece:
            raise ValueError(f"{template!r} has an unmatched brace")
        elif piece:
            parts.append(piece)
    if not any(isinstance(part, Field) for part in parts):
        raise ValueError(f"{template!r} would give every request the same key; {_HELP}")
    return parts
