"""The supervisor: it alone decides membership and health, and it tells the workers.

Imports run from the top down:

    supervisor.py   starts and stops the rest
    pools/          a controller for each pool, made of the parts below
    stores/         what only a pool of stores needs: stamps, and the moving of keys
    invalidation/   purges, and the replay of what a node has missed
    cluster/        takes a change from request to commit, and sends the snapshots
    hints/          what each node has missed
    health/         which nodes answer
    state/          the membership, and where it is kept
    node_http.py    its own requests to an HTTP node, for probes and purges
    workers/        the worker processes and their sockets
"""
