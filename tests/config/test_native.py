import pytest

from config.fixed import fixed_changes, fixed_settings
from config.loading import ConfigError, load_settings, validate_settings
from config.showing import show_settings


def listening(protocol, at="127.0.0.1:1", **more):
    return {"backend": protocol, "listeners": [{"listen": at, "protocol": protocol, **more}]}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (listening("http", password="x"), "is for the protocols memcached and redis"),
        (listening("memcached") | {"store": {"key_prefix": "a b"}}, "cannot carry the spaces"),
        (listening("memcached") | {"store": {"split_transactions": True}}, "does not apply"),
        (listening("redis") | {"ring": {"hash_tag": "::"}}, "store.key_prefix has a :"),
        ({"ring": {"hash_tag": "{"}}, "two characters"),
    ],
)
def test_what_cannot_work_is_refused(settings, words):
    with pytest.raises(ConfigError, match=words):
        validate_settings(settings)


@pytest.mark.parametrize("text", ["{}", '"{}"', "[]", "'::'"])
def test_a_hash_tag_needs_no_quotes(tmp_path, text):
    (file := tmp_path / "ringproxy.yml").write_text(f"ring:\n  hash_tag: {text}\n")
    assert load_settings(file).ring.build_placement().hash_tag == text.strip("'\"")


def test_only_an_open_listener_beyond_loopback_is_warned_of():
    def warnings(*arguments, **more):
        return list(validate_settings(listening("redis", *arguments, **more)).warnings())

    assert "listeners[0].password is not set" in warnings("0.0.0.0:1")[0]
    assert warnings() == warnings("0.0.0.0:1", password="x") == []
    assert "hunter2" not in str(
        show_settings(validate_settings(listening("redis", password="hunter2")))
    )


def test_keys_move_by_default_only_under_a_prefix_and_that_needs_a_restart_to_change():
    def pool(**store):
        return validate_settings({"backend": "redis", "store": store})

    assert (pool().moves_keys, pool(key_prefix="").moves_keys) == (True, False)
    assert pool(key_prefix="", move_keys=True).moves_keys
    assert fixed_changes(fixed_settings(pool()), pool(move_keys=True)) == []
    assert "store.move_keys" in fixed_changes(fixed_settings(pool()), pool(move_keys=False))[0]
