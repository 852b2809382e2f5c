"""The Lua with which the proxy changes a key in Redis only if nobody else has."""

from typing import Final

from proxy.net.stores.base import RESERVED

# A claim is a key of its own, so that no client's command can meet it. It has no lifetime, or the
# volatile-ttl policy would evict each before it could be filled.
CLAIMED: Final = RESERVED + b"claim"
# 0.1.0 claimed a key with this as its value, for 30 s. An upgrade during a move finds some.
OLD_CLAIM: Final = b"\x00ringproxy is moving this key\x00"
HELD: Final = rf"""
local kind = redis.call('TYPE', KEYS[1]).ok
if kind == 'string' and redis.call('GETRANGE', KEYS[1], 0, {len(OLD_CLAIM) - 1})
        == '\000{OLD_CLAIM[1:-1].decode()}\000' then
    redis.call('DEL', KEYS[1])
elseif kind ~= 'none' then return 1 end
"""
CLAIM: Final = f"""{HELD}
redis.call('SET', KEYS[2], ARGV[1], 'NX')
return redis.call('GET', KEYS[2])"""
# Any further arguments are the command that stores the key.
FILL: Final = """
if redis.call('GET', KEYS[2]) ~= ARGV[1] then return 0 end
local is_absent = redis.call('TYPE', KEYS[1]).ok == 'none'
if ARGV[2] and is_absent then redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3)) end
redis.call('DEL', KEYS[2])
return is_absent and 1 or 0"""
# With no further arguments, the key is deleted.
SWAP: Final = """
local old = redis.call('GET', KEYS[1])
if (old and redis.sha1hex(old) or '') ~= ARGV[1] then return 0 end
if ARGV[2] then redis.call('SET', KEYS[1], unpack(ARGV, 2)) else redis.call('DEL', KEYS[1]) end
return 1"""
# A full Redis lets a script go on once it has begun to write, and the stamp must be kept up.
EVEN_IF_FULL: Final = "redis.call('DEL', KEYS[1] .. '-')"
COUNT: Final = f"""
if redis.call('GET', KEYS[1]) then {EVEN_IF_FULL} return redis.call('INCRBY', KEYS[1], 1) end"""
# The keys are claims. A claim is shared by all who make it, and the first to overwrite ends it.
# This script and the next give a result for each key, or only 1 if that is each one's.
PIN: Final = f"""{EVEN_IF_FULL}
local call, tokens, all = redis.call, {{}}, 1
for i, claim in ipairs(KEYS) do
    tokens[i] = 1
    if not call('SET', claim, ARGV[1], 'NX') then tokens[i], all = call('GET', claim), tokens end
end
return all"""
# Each key is followed by its claim, and has three arguments: the token, the value, and the lifetime
# in milliseconds. That is empty for a delete, and has a + before it for a dump. Deletes come last,
# or a full Redis would take every value.
OVERWRITE: Final = """
local call, results, all, ended = redis.pcall, {}, 1, {}
for i = 1, #KEYS / 2 do
    local key, claim, value, life = KEYS[2 * i - 1], KEYS[2 * i], ARGV[3 * i - 1], ARGV[3 * i]
    results[i] = 0
    if call('GET', claim) == ARGV[3 * i - 2] then
        local reply = {}
        if life == '0' then reply = call('SET', key, value)
        elseif life == '' then ended[#ended + 1] = key
        elseif life:byte() ~= 43 then reply = call('SET', key, value, 'PX', life)
        else reply = call('RESTORE', key, life:sub(2), value, 'REPLACE') end
        results[i], ended[#ended + 1] = reply.err and reply or 1, claim
    end
    if results[i] ~= 1 then all = results end
end
if ended[1] then redis.call('DEL', unpack(ended)) end
return all"""
DUMP: Final = """
local size = redis.pcall('MEMORY', 'USAGE', KEYS[1])
if type(size) == 'number' and size > tonumber(ARGV[1]) then return size end
return redis.call('DUMP', KEYS[1])"""
