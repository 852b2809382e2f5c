"""An invalidation that a node has missed is a **hint**.

It is kept in etcd (`shared`), or else in this instance's `journal`. `accounts` holds a node with
hints out of routing. `absences` and `formers` do the same for a cache that is away from the pool,
or changes its name.
"""
