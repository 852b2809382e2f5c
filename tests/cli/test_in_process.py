from typer.testing import CliRunner

from proxy.cli.main import app


def test_check_warns_of_an_ignored_variable_and_passes():
    result = CliRunner().invoke(app, ["check"], env={"RINGPROXY_TOKEN": "hunter2"})
    assert result.exit_code == 0
    assert result.stderr.startswith("ringproxy: warning: RINGPROXY_TOKEN is not a setting")
