"""The adapters of memcached's and Redis's own protocols onto a pool of stores.

A client's **session** reads its commands. It answers some itself, and makes each of the others a
**call** to one node, or a **spread** over several. The **pipeline** puts the replies in order.
"""
