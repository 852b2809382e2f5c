"""Which nodes answer."""
