"""An earlier release, taken from this repository's history."""

import subprocess

from tests.support.processes import REPOSITORY, MissingProgram, require
from tests.support.proxy import Proxy

COMMITS = {"0.1.0": "5e9519e"}


def check_out(release, directory):
    git = [require("git", "git"), "-C", REPOSITORY, "archive", COMMITS[release]]
    archive = subprocess.run([*git, "proxy", "config", "ring"], capture_output=True)
    if archive.returncode:
        raise MissingProgram(f"{release} is not in this clone; run `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory


class OldProxy(Proxy):
    """Runs the code in `source`, until it is upgraded."""

    def __init__(self, source, *arguments, **settings):
        super().__init__(*arguments, env={"PYTHONPATH": str(source)}, **settings)

    def upgrade(self):
        self.stop()
        self.env = {}
        return self.start()
