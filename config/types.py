"""Field types that several models share, and the wording of their errors."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    PlainValidator,
    ValidationError,
    ValidationInfo,
)
from pydantic.json_schema import JsonSchemaValue

from config.address import Address, parse_address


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


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _address(value: Any) -> Address:
    return value if isinstance(value, Address) else parse_address(str(value))


def _listen_address(value: Any) -> Address:
    if (port := str(value).removeprefix(":")).isdigit():
        raise ValueError(f"{value!r} is not an address; write 127.0.0.1:{port} or 0.0.0.0:{port}")
    address = _address(value)
    if address.tls:
        raise ValueError("write host:port here; a listener speaks TLS when it has a certificate")
    return address


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    directory: Path = (info.context or {}).get("directory", Path())
    return (directory / path.expanduser()).absolute()


NotBoolean = BeforeValidator(_not_a_boolean)
# Shell scripts and templates tend to quote everything.
MayBeQuoted = AlsoWritten(
    (
        {
            "type": "string",
            "pattern": r"^\s*[+-]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)([eE][+-]?[0-9]+)?\s*$",
            "description": "The number in quotes, within the same limits.",
        },
    )
)
_FLAG_WORDS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0")
Flag = Annotated[bool, AlsoWritten(({"enum": [*_FLAG_WORDS, 1, 0]},))]
Seconds = Annotated[float, Field(gt=0, le=31_536_000), NotBoolean]
SecondsOrZero = Annotated[float, Field(ge=0, le=31_536_000), NotBoolean, MayBeQuoted]
Count = Annotated[int, Field(ge=1, le=10_000_000), NotBoolean]
AnyAddress = Annotated[Address, PlainValidator(_address)]
ListenAddress = Annotated[Address, PlainValidator(_listen_address)]
FilePath = Annotated[Path, AfterValidator(_beside_the_file)]

Location = tuple[int | str, ...]

_WORDING = {
    "extra_forbidden": "unknown key",
    "missing": "is required",
    "float_parsing": "must be a valid number, such as 5 or 0.5, with no unit",
    "model_type": "must be a mapping of keys to values",
    "tuple_type": "must be a list",
}


def explain(error: ValidationError) -> list[tuple[Location, str]]:
    """Each fault's place and cause. Values are left out, since one may be a secret."""
    causes = []
    for fault in error.errors():
        message = fault["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)
        if fault["type"] == "extra_forbidden" and "." in str(fault["loc"][-1]):
            causes.append((fault["loc"], "unknown key; write a.b as `a: {b: VALUE}`"))
            continue
        causes.append((fault["loc"], _WORDING.get(fault["type"], message)))
    return causes


def dotted(location: Location) -> str:
    """A place as users would write it: `nodes[2].weight`."""
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return "".join(parts).removeprefix(".")
