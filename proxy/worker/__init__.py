"""The worker: everything that happens to a proxied request. Imports run from the top down.

    process.py    obeys the supervisor; worker.py holds the listeners and the pools
    listeners/    reads a request from a client, and chooses its pool
    exchanges/    one request and its response: forward, purge, or ask a store
    pools/        takes a key to a node: HttpPool and StorePool
    context.py    what they all share

All of it runs in protocol callbacks. A request on a pooled connection creates no task, future or
timer: the worker sweeps its connections a few times a second to enforce deadlines.

It is written so that mypyc can compile it: a class has one base, which is ours, and there are no
async generators.
"""
