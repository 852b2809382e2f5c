"""The entry point, apart from the rest so that Ctrl-C during the imports is caught too."""

import sys


def main() -> None:
    try:
        from proxy.cli.main import app

        app(prog_name="ringproxy")
    except KeyboardInterrupt:
        sys.exit(130)
