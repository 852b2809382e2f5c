"""Which release is running. It is read at once, since another may be installed later."""

from importlib.metadata import version

RELEASE = version("ringproxy")
