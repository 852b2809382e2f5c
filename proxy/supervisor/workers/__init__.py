"""The worker processes and their sockets."""
