"""The `ringproxy` command."""
