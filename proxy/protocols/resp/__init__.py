"""Redis's protocol, RESP2 and RESP3: framing, and the table of commands. No I/O."""
