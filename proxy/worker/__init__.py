"""The worker: everything that happens to a proxied request. Imports run from the top down.

    process.py    obeys the supervisor; worker.py holds the listeners and the pools
    listeners/    reads a request from a client, and chooses its pool
    exchanges/    one request and its response: forward, purge, or ask a store
    pools/        takes a key to a node: HttpPool and StorePool
    context.py    what they all share

All of it runs in protocol callbacks. A request on a pooled connection creates no task, future or
timer: the worker sweeps its connections a few times a second to enforce deadlines.

mypyc compiles it. docs/architecture.md has the rules that follow from that.
"""
