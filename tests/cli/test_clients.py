import json

from tests.support.processes import free_port
from tests.support.proxy import Proxy, ringproxy


def test_a_nodes_life_from_the_command_line(run, addresses):
    proxy = run(Proxy({"a": addresses[0]}, admin={"token": "s3cret"}))
    name = "[red]b/:smile:"

    def call(*arguments):
        status, output = ringproxy(*arguments, "--config", proxy.config_file)
        assert status == 0, output
        return output

    assert "Nothing has changed" in call("add", f"{name}={addresses[1]}", "--dry-run")
    change = json.loads(call("add", addresses[1], "--name", name, "--weight", 3, "--json"))
    assert (change["version"], round(change["moved"], 1)) in [(2, 0.7), (2, 0.8)]
    assert "the node is disabled" in call("disable", name)
    assert "disabled" not in call("enable", name)
    assert call("nodes").splitlines()[1].split()[:3] == [name, addresses[1], "3"]
    assert f"Owner:     {proxy.get('/a%20b?c&d').node}" in call("locate", "/a%20b?c&d")
    assert "Version 5" in call("remove", name)
    assert f"removed {name}" in call("history").splitlines()[1]


def test_mistakes_get_a_message_and_a_status(run, addresses, tmp_path):
    proxy = run(Proxy({"a": addresses[0]}, admin={"token": "s3cret"}))
    admin = ("--admin", proxy.admin_address)
    assert ringproxy("nodes", *admin, cwd=tmp_path)[1].count("needs its token") == 1
    (tmp_path / "ringproxy.token").write_text("s3cret\r\n")  # where a generated one would be
    for arguments, status, message in [
        (("remove", "z", *admin), 1, "no node named 'z'"),
        (("add", "nowhere", *admin), 2, "is not an address"),
        (("nodes", "--admin", f"127.0.0.1:{free_port()}"), 1, "cannot reach the admin API"),
        (("nodes", "--admin", proxy.address), 1, "is not ringproxy's admin API"),
        (("nodes", "--admin", "8081"), 2, "is not an address"),
    ]:
        result = ringproxy(*arguments, cwd=tmp_path)
        assert (result[0], message in result[1]) == (status, True), result
