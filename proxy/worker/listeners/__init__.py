"""The clients' side: sockets, limits and routes."""
