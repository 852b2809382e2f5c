"""Pydantic's errors, in words for users."""

from pydantic import ValidationError

Location = tuple[int | str, ...]

SIZE = "must be a size, such as 1048576, 512KiB or 16MB"
_WORDING = {
    "extra_forbidden": "unknown key",
    "missing": "is required",
    "float_parsing": "must be a valid number, such as 5 or 0.5",
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of names to their settings",
    "tuple_type": "must be a list",
    "byte_size": SIZE,
    "byte_size_unit": SIZE,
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
    parts = (
        f"[{part}]" if isinstance(part, int) else f".{part}" for part in location if part != "[key]"
    )
    return "".join(parts).removeprefix(".")
