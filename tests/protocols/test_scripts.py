import pytest
from redis.lock import Lock

from proxy.protocols.resp.scripts import writes_only_its_keys


@pytest.mark.parametrize(
    "script",
    [
        Lock.LUA_RELEASE_SCRIPT,
        Lock.LUA_EXTEND_SCRIPT,
        Lock.LUA_REACQUIRE_SCRIPT,
        "local a, b = KEYS[1], KEYS[2] redis.call('rename', a, b) return redis.call('TIME')",
        "for _, key in ipairs(KEYS) do redis.pcall('del', key) end",
        "for i = 1, #KEYS do redis.call('set', KEYS[i], ARGV[i] .. ',)') end",
        "redis.call('DEL', unpack(KEYS)) -- redis.call('del', 'other')",
        "redis.call('mset', KEYS[1], 'v', KEYS[2], 'w') return redis.call('get', KEYS[1] .. ':n')",
        'redis.call("lmove", KEYS[1], KEYS[2], "LEFT", "RIGHT") redis.call(ARGV[1], KEYS[1])',
    ],
)
def test_a_script_that_writes_its_own_keys_passes(script):
    assert writes_only_its_keys(script.encode())


@pytest.mark.parametrize(
    "script",
    [
        "redis.call('set', KEYS[1] .. ':n', 1)",
        "redis.call('set', ARGV[1], 1)",
        "redis.call('set', 'fixed', 1)",
        "local key = KEYS[1] .. ':n' redis.call('incr', key)",
        "local key = KEYS[1] key = key .. ':n' redis.call('incr', key)",
        "local a, b = KEYS[1], KEYS[1] .. ':n' redis.call('incr', b)",
        "redis.call('rename', KEYS[1], KEYS[1] .. ':old')",
        "redis.call('del', KEYS[1], string.format('%s:n', KEYS[1]))",
        "local call = redis.call call('set', KEYS[1] .. ':n', 1)",
        "redis.call(unpack(ARGV))",
        "for _, k in ipairs(KEYS) do end for _, k in ipairs(ARGV) do redis.call('del', k) end",
        "local key = KEYS[1] local function drop(key) redis.call('del', key) end",
        "KEYS[1] = KEYS[1] .. ':n' redis.call('incr', KEYS[1])",
        "local r = redis r.call('incr', KEYS[1] .. ':n')",
        "redis.call('sort', KEYS[1], 'store', KEYS[1] .. ':s')",
        "local s = '--' redis.call('set', s, 1)",
    ],
)
def test_one_that_may_write_others_does_not(script):
    assert not writes_only_its_keys(script.encode())
