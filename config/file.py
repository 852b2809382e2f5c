"""Reading the YAML file. Its errors reach logs, so none repeats text that may be a secret."""

import re
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from config.settings import setting_names, variable_for
from config.yaml_reader import MAX_VALUES, TooManyValues, yaml_reader

MAX_BYTES = 1 << 20
SECRETS = ("admin.token", "listeners.password", "state.etcd.password", "store.password")

_NAMES = (*setting_names(), "nodes.name", "nodes.address", "nodes.weight")
_SECTIONS = {name[: dot.start()] for name in _NAMES for dot in re.finditer(r"\.", name)}
_PLACEHOLDER = re.compile(r"\$\{.+\}|\$\(\w+\)|\$[A-Z_][A-Z0-9_]*")
_QUOTE = "put the value in single quotes"


class FileError(Exception):
    """The file cannot be used. The message does not name it."""


def read_content(file: Path) -> bytes:
    """Raise OSError if it cannot be read."""
    with file.open("rb") as stream:
        return stream.read(MAX_BYTES + 1)


def read_file(file: Path, data: bytes | None = None) -> dict[str, Any]:
    """`data` is its content, if that has been read already."""
    yaml = yaml_reader()
    try:
        data = read_content(file) if data is None else data
        if len(data) > MAX_BYTES:
            raise FileError("is larger than the limit of 1 MiB")
        # The parser's warnings show the lines that they are about.
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            root = yaml.compose(data)
        if isinstance(root, MappingNode):
            _check_section(root, "")
        content = yaml.constructor.construct_document(root) if root else None
    except OSError as error:
        raise FileError(error.strerror) from None
    except MarkedYAMLError as error:
        raise FileError(f"line {error.problem_mark.line + 1}: {_cause(error)}") from None
    except ReaderError as error:
        cause = f"{error.reason}, at position {error.position}"
        raise FileError(f"not YAML in UTF-8 or UTF-16: {cause}") from None
    except TooManyValues:
        raise FileError(f"holds over {MAX_VALUES:,} values, with its aliases expanded") from None
    except RecursionError:
        raise FileError("is nested too deeply") from None
    except (YAMLError, TypeError, ValueError, LookupError, OverflowError):
        raise FileError(f"a value does not fit its YAML tag or escape; {_QUOTE}") from None
    if not isinstance(content, dict | None):
        raise FileError("must hold `key: value` lines, such as `listen: 127.0.0.1:8080`")
    return content or {}


def _cause(error: MarkedYAMLError) -> str:
    """The parser's complaint, less the text that it quotes from the file."""
    problem = str(error.problem)
    if isinstance(error, DuplicateKeyError):
        return problem.partition(" with value")[0]
    if "'\\t'" in problem:
        return "YAML does not allow a tab here; use spaces"
    if "another document" in problem:
        return "a second YAML document begins here; remove the `---`, or keep only one"
    if problem.startswith(("expected", "could not find expected")):
        problem = problem.partition(", but")[0]
    else:
        problem = re.sub(r""" ?['"].*['"]""", "", problem, flags=re.DOTALL)
    return f"{problem}; if a value holds punctuation, put it in single quotes"


def _check_section(section: Node, prefix: str, pool: str = "") -> None:
    """Refuse what YAML accepts, but reads otherwise than its writer meant."""
    if isinstance(section, SequenceNode):
        for item in section.value:
            _check_section(item, prefix, pool)
    if not isinstance(section, MappingNode):
        return
    for key, value in section.value:
        name, line = f"{prefix}{key.value}", f"line {key.start_mark.line + 1}"
        if key.value == "<<":
            _check_section(value, prefix, pool)
        elif name == "pools" and isinstance(value, MappingNode):
            for pool_name, settings in value.value:
                _check_section(settings, "", f"pools.{pool_name.value}.")
        elif name in _SECTIONS:
            _check_section(value, f"{name}.", pool)
        elif name in SECRETS and (fault := _fault_in_secret(pool + name, value)):
            raise FileError(f"{line}: {pool}{name}: {fault}")
        # `{token:abc}` makes a key of the whole, and `{token: a,bc}` makes one of the tail.
        elif name not in _NAMES and (
            not re.fullmatch(r"[\w.-]+", name) or (section.flow_style and _is_blank(value))
        ):
            raise FileError(
                f"{line}: unknown key; write `key: value`, with a space after the colon, "
                "and put a value that holds a comma in single quotes"
            )


def _fault_in_secret(name: str, value: Node) -> str | None:
    if not isinstance(value, ScalarNode) or not str(value.tag).endswith((":str", ":null")):
        return f"YAML does not read this as text; {_QUOTE}"
    if _is_blank(value):
        return f"is empty, as when it begins with # or &; {_QUOTE}, or write null for none"
    if _PLACEHOLDER.fullmatch(value.value):
        variable = variable_for("listeners" if name.startswith("listeners.") else name)
        return f"variables in the file are not expanded; remove it and set {variable}"
    return None


def _is_blank(value: Node) -> bool:
    return value.value == "" and value.style not in ("'", '"')  # type: ignore[attr-defined]
