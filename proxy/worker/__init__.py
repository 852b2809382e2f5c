"""The worker: everything that happens to a proxied request.

    downstream.py   reads the request from the client, and opens an exchange
    forward.py      the exchange: takes the key (keys.py), and picks a node (router.py)
    pool.py         lends it a connection to that node
    upstream.py     reads the response, which the exchange writes to the client

All of it runs in protocol callbacks. A request on a pooled connection creates no task, future or
timer: the worker sweeps its connections a few times a second to enforce deadlines.
"""
