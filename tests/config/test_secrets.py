import string
from pathlib import Path

import pytest

from config.file import SECRETS
from config.loading import ConfigError, load_settings
from config.settings import setting_names, variable_for

PLACES = {
    "admin.token": "admin:\n  token: %s\n",
    "listeners.password": "backend: redis\nlisteners:\n- listen: 127.0.0.1:1\n  protocol: redis\n"
    "  password: %s\n",
    "store.password": "backend: redis\nstore:\n  password: %s\n",
    "state.etcd.password": "state:\n  etcd:\n    password: %s\n",
}


def load(content):
    Path("ringproxy.yml").write_text(content)
    return load_settings(Path("ringproxy.yml"))


def refusal(content):
    with pytest.raises(ConfigError) as caught:
        load(content)
    return str(caught.value)


@pytest.fixture(autouse=True)
def _in_a_directory_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_secret_is_guarded():
    assert {n for n in setting_names() if n.endswith(("token", "password"))} == set(SECRETS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("admin: {token: hunter2, token: hunter2}", "duplicate key"),
        ("admin: {token: hunter2 x}", "admin.token: must be printable"),
        ("admin:\n  token: !hunter2", "line 2: admin.token: YAML does not read this as text"),
        ("admin:\n  token: *hunter2", "line 2: found undefined alias; if a value holds"),
        ("admin:\n  token: !hunter2!x", "single quotes"),
        ("admin:\n  tokn: !hunter2", "single quotes"),
        ("admin:\n  tokn: !!bool hunter2", "single quotes"),
        ("admin:\n  tokn: !!int hunter2", "single quotes"),
        ('admin: {token: "hunter2\\UFFFFFFFF"}', "single quotes"),
        ("admin: {token:hunter2}", "line 1: unknown key; write `key: value`, with a space"),
        ("admin: {token: a,hunter2}", "holds a comma"),
        ("admin: {<<: {token: &hunter2 }}", "admin.token: is empty"),
        ("admin:\n  listen: 127.0.0.1:1\n    token:hunter2", "admin.listen: '127.0.0.1:1 ...'"),
        ("nodes: [{address: 127.0.0.1:1, password:hunter2}]", "line 1: unknown key"),
        ("nodes: ['redis://:hunter2@127.0.0.1:1']", "store.password"),
        ("nodes: ['redis://:hunter2=@127.0.0.1:1']", "store.password"),
        ("nodes: ['redis://:hunter2,x@127.0.0.1:1']", "store.password"),
        ("backend: redis\nnodes: ['redis://127.0.0.1:1?password=x,hunter2']", "is not an address"),
        ("state: {etcd: {endpoints: 'http://root:hunter2@127.0.0.1:1'}}", "state.etcd.password"),
        ("a: &x hunter2\nb: &x hunter2", "a: unknown key"),
    ],
)
def test_an_error_gives_the_fix_and_not_the_secret(content, message, recwarn):
    error = refusal(content)
    assert message in error
    assert "hunter2" not in error
    assert not recwarn


@pytest.mark.parametrize("form", ["admin:\n  token: %s\n", "admin: {token: %s}"])
def test_no_punctuation_gets_a_token_shown_or_dropped(form):
    for mark in string.punctuation:
        for token in (f"{mark}hunter2", f"a{mark}hunter2", f"{mark}hunter2{mark}"):
            try:
                assert load(form % token).admin.token, token
            except ConfigError as error:
                assert "hunter2" not in str(error), token


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_is_absent_only_if_the_file_says_so(name):
    for text in ("", "#hunter2", "&hunter2", "|"):
        assert f"{name}: is empty" in refusal(PLACES[name] % text)
    load(PLACES[name] % "null")


@pytest.mark.parametrize("name", SECRETS)
def test_a_variable_in_place_of_a_secret_is_refused(name):
    for text in ("${SECRET}", "'${SECRET:-x}'", "$SECRET"):
        variable = variable_for(name.replace("listeners.password", "listeners"))
        assert refusal(PLACES[name] % text).endswith(f"not expanded; remove it and set {variable}")


def test_a_quoted_secret_is_taken_as_it_is():
    for text in ("#a", "&a", "!a", "*a", "$ecret"):
        assert load(f"admin: {{token: '{text}'}}").admin.token.get_secret_value() == text
