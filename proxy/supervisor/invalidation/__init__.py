"""Once an invalidation is acknowledged, no later request gets the older value.

`fanout` sends each to the nodes. One that a node misses is a **hint**: it is kept in etcd
(`shared`), or else in this instance's `journal`, as `sharing` decides. `accounts` holds a node with
hints out of routing until `replayer` has delivered them. Invalidations commute, so none of this
depends on their order.
`absences` and `formers` do the same for a cache that is away from the pool, or changes its name.
"""
