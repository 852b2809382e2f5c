"""The rules of HTTP/1 (RFC 9110 and RFC 9112), with no I/O.

Heads are relayed as the bytes that arrived, less what a rule removes. Throughout, a *head* excludes
its final blank line, and a field is held with the line break before it: `b"\\r\\nName: value"`.
"""
