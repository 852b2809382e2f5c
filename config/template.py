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
_VARIABLE = r"(?:\{[^{}]*\}|[A-Za-z_]\w*)"
# The field for each of nginx's variables.
_FROM_NGINX = {
    r"request_uri": "{uri}",
    r"uri|path": "{path}",
    r"(http_)?host": "{host}",
    r"(binary_)?remote_addr|client_ip": "{client_ip}",
    r"(?:arg_|query:)(.+)": r"{query:\1}",
    r"cookie[_:](.+)": r"{cookie:\1}",
    r"(?:http_|header:)(.+)": r"{header:\1}",
}


@dataclass(frozen=True)
class Field:
    """One `{kind:argument}` of a template."""

    kind: str
    argument: str = ""


def read_template(typed: str) -> str:
    """Check a template as a user has typed it, and return its one spelling."""
    if variable := re.search(rf"(?<!\$)\${_VARIABLE}", typed):
        raise ValueError(
            f"a key has no variables like {variable[0]}; {_instead_of(variable[0])}. "
            "For a dollar sign there, write $$"
        )
    template = re.sub(rf"\$(?=\${_VARIABLE})", "", typed)
    parse_template(template)
    return re.sub(r"\{\w+", lambda kind: kind[0].lower(), template)


def _instead_of(variable: str) -> str:
    for pattern, field in _FROM_NGINX.items():
        if match := re.fullmatch(pattern, variable.strip("${}"), re.IGNORECASE):
            spelled = match.expand(field)
            return "write " + (spelled.replace("_", "-") if "header" in field else spelled)
    return _HELP


def parse_template(template: str) -> list[str | Field]:
    """Split a template into its text and its fields."""
    parts: list[str | Field] = []
    for piece in re.split(r"(\{[^{}]*\})", template):
        if piece.startswith("{") and piece.endswith("}"):
            kind, colon, argument = piece[1:-1].partition(":")
            kind = kind.lower()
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
