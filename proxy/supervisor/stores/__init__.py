"""A pool of stores. A key is deleted only once it has been copied to its owner, or on evidence
that it may be older than an acknowledged write.

    cluster.py     how things stand in such a pool; deletes.py sees to the deletes that it misses
    stamp.py       what a store says about its own contents, and what counts as evidence
    keeper.py      reads and renews one member's stamp, and decides whether it may be used
    stamps.py      what the stamps say together: the pool's id, its ring, and who uses it
    moves.py       how an edit of the membership becomes a transition
    planner.py     the edits that are refused, and what an edit would delete
    agreement.py   whether every instance has the ring, so that writes may go on
    migration.py   sees a transition through, with examination.py, admission.py and mover.py
    failover.py    with replicas: marks the nodes that are away, or that lack keys
    repair.py      with replicas: gives every key to all of its nodes, in place of mover.py
    recovery.py    corrects the membership when the stamps show it to be wrong
"""
