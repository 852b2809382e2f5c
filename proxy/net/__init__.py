"""Connections, dialing and TLS, for the workers and the supervisor alike."""
