"""Where our reading of YAML differs from the library's."""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.nodes import Node, ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner

MAX_VALUES = 20_000


class TooManyValues(Exception):
    pass


def yaml_reader() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver, yaml.Scanner, yaml.Composer = _TextResolver, _TabScanner, _CountingComposer
    return yaml


class _TextResolver(VersionedResolver):
    """Leaves scalars as text for pydantic, so that a node named 01 or 1.10 keeps its name."""

    @property
    def versioned_resolver(self) -> Any:
        return {
            None: [
                ("tag:yaml.org,2002:null", re.compile(r"(~|null|Null|NULL|)$")),
                ("tag:yaml.org,2002:merge", re.compile(r"<<$")),
            ]
        }


class _TabScanner(Scanner):
    """Takes a tab for white space wherever it is not indentation, as YAML 1.2 does."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.reader.peek() == "\t":
            width = 1
            while self.reader.peek(width) in " \t":
                width += 1
            if self.allow_simple_key and self.reader.peek(width) not in "#\r\n\0":
                return
            self.reader.forward(width)
            super().scan_to_next_token()


class _CountingComposer(Composer):
    """Counts an alias as all that it stands for, since a few lines of them can mean billions."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._count = 0
        self._sizes: dict[Node, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        before = self._count
        self._add(1)
        node = super().compose_node(parent, index)
        # Long text may be a list with commas.
        length = len(node.value) // 64 if isinstance(node, ScalarNode) else 0
        self._sizes.setdefault(node, self._count - before + length)
        return node

    def return_alias(self, a: Any) -> Any:
        self._add(self._sizes.get(a, MAX_VALUES))  # One with no size yet contains itself.
        return a

    def _add(self, values: int) -> None:
        self._count += values
        if self._count > MAX_VALUES:
            raise TooManyValues
