"""The nodes' side: choosing a node for a key, and the connections to it."""
