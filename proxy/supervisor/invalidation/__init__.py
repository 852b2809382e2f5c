"""Once an invalidation is acknowledged, no later request gets the older value.

`purges` sends a purge to every cache; a store's deletes are in stores/deletes.py. `sharing` decides
where a hint is kept for a node that misses one, and `replayer` delivers it. Invalidations commute,
so none of this depends on their order.
"""
