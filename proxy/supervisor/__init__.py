"""The supervisor: it alone decides membership and health, and it tells the workers.

Begin with these:

    supervisor.py   starts and stops the rest
    membership.py   what a change may be
    changes.py      takes a change from request to commit (state/)
    cluster.py      puts it in force, and sends the snapshots
    health.py       which nodes get requests
    workers.py      the worker processes
"""
