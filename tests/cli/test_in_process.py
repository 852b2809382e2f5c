import gc
import signal
import sys

import pytest
import typer
from typer.testing import CliRunner

from proxy.cli.entry import main
from proxy.cli.exits import FAILED, stop
from proxy.cli.main import app
from proxy.cli.progress import follow_drain


@pytest.fixture(autouse=True)
def _with_the_collector_back_on():
    yield
    gc.unfreeze()
    gc.enable()


def test_check_warns_of_an_ignored_variable_and_passes():
    result = CliRunner().invoke(app, ["check"], env={"RINGPROXY_TOKEN": "hunter2"})
    assert result.exit_code == 0
    assert result.stderr.startswith("ringproxy: warning: RINGPROXY_TOKEN is not a setting")


@pytest.mark.parametrize("command", ["serve", "drain"])
def test_only_serve_holds_sighup_back_while_it_starts(monkeypatch, command):
    monkeypatch.setattr(sys, "argv", ["ringproxy", command])
    monkeypatch.setattr("proxy.cli.main.app", lambda **_: None)
    before = signal.pthread_sigmask(signal.SIG_SETMASK, [])
    try:
        main()
    finally:
        held = signal.pthread_sigmask(signal.SIG_SETMASK, before)
    assert (signal.SIGHUP in held) == (command == "serve")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_to_a_full_disk_gets_a_message(monkeypatch):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "argv", ["ringproxy", "--version"])
        patch.setattr(sys, "stdout", full)
        with pytest.raises(SystemExit, match="cannot write: No space left"):
            main()


def test_losing_the_proxy_during_a_drain_says_that_it_goes_on(capsys):
    with pytest.raises(typer.Exit) as caught:
        follow_drain("a", lambda: stop("cannot reach the admin API", FAILED))
    assert caught.value.exit_code == FAILED
    assert "the drain goes on" in capsys.readouterr().err
