"""Which release is running. It is read at once, since another may be installed later."""

from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import version
from pathlib import Path

RELEASE = version("ringproxy")
IS_COMPILED = Path(__file__).parents[1].joinpath("worker/worker" + EXTENSION_SUFFIXES[0]).exists()
BUILD = "compiled" if IS_COMPILED else "interpreted"
