"""Settings from their three sources: flags beat the environment, which beats the file."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from config.file import FileError, read_file
from config.pool import address_context
from config.settings import ENVIRONMENT_PREFIX, Settings, setting_names, variable_for
from config.wording import Location, dotted, explain

# The commands read CONFIG. Kubernetes sets the rest for a service whose name begins with ours.
_NOT_SETTINGS = re.compile(r"CONFIG|(.+_)?(SERVICE_.+|PORT.*)")


class ConfigError(Exception):
    """The settings cannot be used. The message names the source, the key and the cause."""


def load_settings(
    file: Path | None = None,
    flags: Mapping[str, Any] | None = None,
    is_serving: bool = False,
    content: bytes | None = None,
) -> Settings:
    """`flags` is nested like the file. `content` is the file's, if it has been read already."""
    sources = [
        (str(file or ""), _read_file(file, content) if file else {}),
        ("environment", _read_environment()),
        ("command line", flags or {}),
    ]
    if is_serving and file and not sources[0][1]:  # An editor may be halfway through saving it.
        raise ConfigError(f"{file}: is empty")
    return _validate(sources, file.parent if file else Path())


def validate_settings(values: Mapping[str, Any]) -> Settings:
    """Settings from these values alone."""
    return _validate([("", values)], Path())


def _validate(sources: Sequence[tuple[str, Mapping[str, Any]]], directory: Path) -> Settings:
    """`sources` are named, and the weakest comes first."""
    merged: dict[str, Any] = {}
    for _, values in sources:
        merged = _merge(merged, values)
    try:
        return Settings.model_validate(
            merged, context={"directory": directory} | address_context(merged)
        )
    except ValidationError as error:
        lines = []
        for location, cause in explain(error):
            # On a tie, max keeps the first: the strongest source, or the file if none has the key.
            depths = [(_depth(values, location), name) for name, values in reversed(sources)]
            depth, source = max(depths, key=lambda pair: pair[0])
            parts = source if depth else sources[0][0], dotted(location), cause
            lines.append(": ".join(filter(None, parts)))
        raise ConfigError("\n".join(lines)) from None


def _read_file(file: Path, content: bytes | None) -> dict[str, Any]:
    try:
        return read_file(file, content)
    except FileError as error:
        raise ConfigError(f"{file}: {error}") from None


class _Environment(BaseSettings, Settings):  # type: ignore[misc]
    """Tells pydantic-settings which variables to look for."""


def environment_warnings() -> Iterator[str]:
    """A line for each variable that looks like ours, but has no effect."""
    for variable in _unknown_variables():
        ending = "__" + variable.upper().removeprefix(ENVIRONMENT_PREFIX)
        meant = [known for known in map(variable_for, setting_names()) if known.endswith(ending)]
        hint = f"; did you mean {' or '.join(meant)}?" if meant else ""
        yield f"{variable} is not a setting, and is ignored{hint}"


def _unknown_variables() -> Iterator[str]:
    for variable in sorted(os.environ):
        name = variable.upper().removeprefix(ENVIRONMENT_PREFIX)
        if (
            variable.upper().startswith(ENVIRONMENT_PREFIX)
            and name.partition("__")[0].lower() not in Settings.model_fields
            and not _NOT_SETTINGS.fullmatch(name)
        ):
            yield variable


def _refuse_misspelled_variables() -> None:
    known = [variable_for(name).removeprefix(ENVIRONMENT_PREFIX) for name in setting_names()]
    for variable in _unknown_variables():
        name = variable.removeprefix(ENVIRONMENT_PREFIX)
        for meant in difflib.get_close_matches(name, known, n=1, cutoff=0.85):
            raise ConfigError(
                f"environment: {variable} is unknown; did you mean {ENVIRONMENT_PREFIX}{meant}?"
            )


def _read_environment() -> dict[str, Any]:
    _refuse_misspelled_variables()

    class Source(EnvSettingsSource):
        def decode_complex_value(self, field_name: str, field: Any, value: Any) -> Any:
            # A list or a mapping is JSON; anything else, `{uri}` included, is one plain value.
            if re.match(r'\s*(\[\s*["{\d\]](?![^"]*\]:)|\{\s*["}])', value):
                return super().decode_complex_value(field_name, field, value)
            return value

    try:
        return Source(
            _Environment,
            env_prefix=ENVIRONMENT_PREFIX,
            env_nested_delimiter="__",
            env_ignore_empty=True,
        )()
    except SettingsError as error:
        raise ConfigError(f"environment: {error}: {error.__cause__}") from None


def _merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merge(base[key], value) if nested else value
    return merged


def _depth(values: Any, location: Location) -> int:
    """How many steps of a location a source has a value for."""
    if location and isinstance(values, Mapping) and location[0] in values:
        return 1 + _depth(values[location[0]], location[1:])
    return 0
