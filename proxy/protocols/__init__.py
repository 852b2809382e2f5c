"""The rules and framing of each protocol, with no I/O."""
