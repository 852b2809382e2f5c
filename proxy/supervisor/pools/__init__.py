"""A controller for each pool."""
