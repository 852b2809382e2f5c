"""The build backend: hatchling's, with the request path compiled by mypyc in a wheel.

The wheel has the sources too, and Python prefers an extension to the source beside it. So where
nothing can be compiled, and in an editable install, the same code runs interpreted.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.build import (
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_editable,
)
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

__all__ = ["build_editable", "build_sdist", "build_wheel", "get_requires_for_build_editable"]

PACKAGES = ("config", "proxy", "ring")
COMPILED = (
    "proxy/ipc/config.py",
    "proxy/ipc/counters.py",
    "proxy/ipc/snapshots.py",
    "proxy/ipc/places.py",
    "proxy/net/connection.py",
    "proxy/net/splice.py",
    "proxy/net/stores/*.py",
    "proxy/protocols/**/*.py",
    "proxy/supervisor/node_http.py",
    "proxy/worker/**/*.py",
    "ring/lookup.py",
)
# Other projects' packages are not installed here, so their types are checked as the code runs.
MYPY_OPTIONS = ("--config-file=", "--no-site-packages", "--ignore-missing-imports")


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    """Not in pyproject.toml, where editable installs would wait for them too."""
    return ["mypy>=2.5,<2.6", "setuptools>=75"]


class CompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._directory = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        work = Path(self._directory.name)
        for package in PACKAGES:
            shutil.copytree(Path(self.root, package), work / package)
        with contextlib.chdir(work):
            extensions = _compile(work / "extensions")
        if extensions:
            build_data["force_include"] |= extensions
            build_data |= {"pure_python": False, "infer_tag": True}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._directory.cleanup()


def _compile(output: Path) -> dict[str, str]:
    """Compile the sources in this directory. Return each extension's place in the wheel."""
    from mypyc.build import mypycify
    from setuptools import Distribution
    from setuptools.command.build_ext import build_ext
    from setuptools.errors import CCompilerError, ExecError

    class BuildOnEveryCore(build_ext):
        def build_extensions(self) -> None:
            compile_in_turn = self.compiler.compile
            with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:

                def compile_at_once(sources: list[str], **options: Any) -> list[str]:
                    done = threads.map(lambda each: compile_in_turn([each], **options), sources)
                    return [file for files in done for file in files]

                self.compiler.compile = compile_at_once
                super().build_extensions()

    modules = sorted(str(f) for each in COMPILED for f in Path().glob(each) if f.name[0] != "_")
    extensions = mypycify(
        [*MYPY_OPTIONS, "--follow-imports=silent", *modules],
        opt_level="2",
        debug_level="0",
        multi_file=True,
        group_name="ringproxy",
    )
    for extension in extensions:
        extension.extra_compile_args.append("-Wno-error")  # A newer compiler warns of more.
    command = BuildOnEveryCore(Distribution({"ext_modules": extensions}))
    command.build_lib, command.parallel = str(output), 2
    command.ensure_finalized()
    try:
        command.run()
    except (CCompilerError, ExecError) as error:
        print(f"ringproxy will run interpreted; it cannot be compiled: {error}", file=sys.stderr)
        return {}
    return {str(file): str(file.relative_to(output)) for file in output.rglob("*.so")}
