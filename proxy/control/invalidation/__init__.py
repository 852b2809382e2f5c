"""Once an invalidation is acknowledged, no later request gets the older value.

Every invalidation is committed to the `journal` first. `fanout` then sends it to the nodes. A node
that misses it is held out of routing by `arrears` until the journal has been replayed to it.
Invalidations commute, and repeating one is harmless, so none of this depends on their order.
"""
