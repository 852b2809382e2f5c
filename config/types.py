"""Field types that read a value in each of the ways that people write it."""

import contextlib
import ipaddress
import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import durationpy
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    IPvAnyNetwork,
    PlainValidator,
    SecretStr,
    ValidationInfo,
)
from pydantic.json_schema import JsonSchemaValue

from config.address import Address, parse_address
from config.wording import SIZE
from config.yaml_reader import MAX_VALUES

T = TypeVar("T")


class Model(BaseModel):
    """Immutable, and intolerant of unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def but(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        kept = {name: getattr(self, name) for name in type(self).model_fields}
        return self.model_validate(kept | changes)


@dataclass(frozen=True)
class AlsoWritten:
    """Adds to a type's JSON schema the other forms in which its values are accepted."""

    forms: tuple[JsonSchemaValue, ...] = field(hash=False)

    def __get_pydantic_json_schema__(
        self, schema: Any, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return {"anyOf": [handler(schema), *self.forms]}


# Words.

_NO = ("off", "no", "none", "null", "false", "0")
_YES = ("on", "yes", "true", "1")


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _off(value: Any) -> Any:
    return None if str(value).lower() in _NO else value


def not_a_switch(advice: str) -> BeforeValidator:
    """For text that people take for a switch, and that `true` or `off` would pass for."""

    def check(value: Any) -> Any:
        if str(value).lower() in (*_YES, *_NO):
            raise ValueError(f"is not a switch; {advice}")
        return value

    return BeforeValidator(check)


def matching(pattern: str, requirement: str) -> AfterValidator:
    def check(value: str | SecretStr) -> str | SecretStr:
        text = value.get_secret_value() if isinstance(value, SecretStr) else value
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {requirement}")
        return value

    return AfterValidator(check)


def _no_variables(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    variable = r"(?:\{[^{}]*\}|\(\w+\)|[A-Z_][A-Z0-9_]+\b)"
    if found := re.search(rf"(?<!\$)\${variable}", value):
        raise ValueError(
            f"{found[0]} is not expanded; write its value here, or in this setting's RINGPROXY_ "
            f"variable. For the text itself, write ${found[0]}"
        )
    return re.sub(rf"\$(?=\${variable})", "", value)


AnyCase = BeforeValidator(_lower)
OrOff = Annotated[T | None, BeforeValidator(_off)]
NoVariables = BeforeValidator(_no_variables)
Text = Annotated[str, NoVariables]
_FLAG_WORDS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0")
Flag = Annotated[bool, AlsoWritten(({"enum": [*_FLAG_WORDS, 1, 0]},))]


# Numbers.


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _duration(value: Any) -> Any:
    if not (isinstance(value, str) and len(value) < 100 and re.search("(?i)[a-df-z]", value)):
        return value
    closed_up = re.sub(r"(?<=[a-z]) +| +(?=[a-z])", "", _lower(value))
    if "mm" not in closed_up:  # A slip for ms, which the library would take for months.
        with contextlib.suppress(ValueError, OverflowError):
            return durationpy.from_str(closed_up).total_seconds()
    raise ValueError("must be a valid number of seconds, or such as 500ms or 1m30s")


def _size(value: Any) -> Any:
    """ByteSize alone would read 1,024 or 1*1024 as 1."""
    if not re.fullmatch(r"\+?[0-9_]+|[0-9]*(\.[0-9]+)? *[A-Za-z]*", str(value).strip()):
        raise ValueError(SIZE)
    return value


def _quoted(pattern: str, description: str) -> AlsoWritten:
    return AlsoWritten(({"type": "string", "pattern": pattern, "description": description},))


NotBoolean = BeforeValidator(_not_a_boolean)
# Shell scripts and templates tend to quote everything.
MayBeQuoted = _quoted(
    r"^\s*[+-]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)([eE][+-]?[0-9]+)?\s*$",
    "The number in quotes, within the same limits.",
)
_WithUnits = BeforeValidator(_duration)
Seconds = Annotated[float, Field(gt=0, le=31_536_000), NotBoolean, _WithUnits]
SecondsOrZero = Annotated[
    float,
    Field(ge=0, le=31_536_000),
    NotBoolean,
    _WithUnits,
    MayBeQuoted,
    _quoted(r"^\s*[+-]?([0-9.]+ *[A-Za-z]{1,2} *)+\s*$", "With units, such as 500ms or 1m30s."),
]
Size = Annotated[ByteSize, BeforeValidator(_size)]
Count = Annotated[int, Field(ge=1, le=10_000_000), NotBoolean]


# Lists.


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def split_at(separator: str, unless: str = "(?!)") -> BeforeValidator:
    """A list that may be one value, and in which a string may hold several.

    A string in which the pattern `unless` is found may hold a password, whose parts would
    appear in errors.
    """

    def parts_of(item: Any) -> list[Any]:
        is_printable = isinstance(item, str) and not re.search(unless, item)
        return re.split(separator, item) if is_printable else [item]

    def split(value: Any) -> Any:
        if not isinstance(items := as_list(value), list | tuple):
            return value
        parts = [part for item in items for part in parts_of(item) if str(part).strip()]
        if len(parts) > MAX_VALUES:
            raise ValueError(f"holds over {MAX_VALUES:,} values")
        return parts or items  # Text with nothing in it must not pass for an empty list.

    return BeforeValidator(split)


def _statuses(value: Any) -> range:
    text = re.sub(r"^([2-5])xx$", r"\g<1>00-\g<1>99", str(value).lower())
    match = re.fullmatch(r"([2-5][0-9][0-9])(?:-([2-5][0-9][0-9]))?", text)
    if not (statuses := match and range(int(match[1]), int(match[2] or match[1]) + 1)):
        raise ValueError("must be a status from 200 to 599, or several, as in 2xx or 200-399")
    return statuses


def _networks(value: Any) -> tuple[IPvAnyNetwork, ...]:
    if _lower(value) == "localhost":
        return ipaddress.ip_network("127.0.0.1"), ipaddress.ip_network("::1")
    try:
        interface = ipaddress.ip_interface(str(value))
    except ValueError:
        raise ValueError("must be an IP address, a network like 10.0.0.0/8, or localhost") from None
    if int(interface.ip) != int(interface.network.network_address):
        raise ValueError(
            f"{interface} has host bits set; write {interface.network} for the network, "
            f"or {interface.ip} for the one address"
        )
    return (interface.network,)


Many = Annotated[tuple[T, ...], split_at(r"[,\s]+")]
# For a list in which each item that is written stands for several.
_Flattened = AfterValidator(lambda groups: tuple(dict.fromkeys(itertools.chain(*groups))))
Statuses = Annotated[
    Many[Annotated[int, PlainValidator(_statuses)]], Field(min_length=1), _Flattened
]
Networks = Annotated[Many[Annotated[IPvAnyNetwork, PlainValidator(_networks)]], _Flattened]


# Places.


def _listen_address(value: Any) -> Address:
    if (port := str(value).removeprefix(":")).isdigit():
        raise ValueError(f"{value!r} is not an address; write 127.0.0.1:{port} or 0.0.0.0:{port}")
    address = parse_address(str(value))
    if address.tls:
        raise ValueError("write host:port here; a listener speaks TLS when it has a certificate")
    return address


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    directory: Path = (info.context or {}).get("directory", Path())
    try:
        return (directory / path.expanduser()).absolute()
    except RuntimeError:
        raise ValueError(f"there is no home directory for {path.parts[0]}") from None


ListenAddress = Annotated[Address, PlainValidator(_listen_address)]
FilePath = Annotated[Path, NoVariables, AfterValidator(_beside_the_file)]
