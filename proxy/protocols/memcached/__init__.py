"""memcached's text protocol, with its meta commands: framing and rules. No I/O."""
