"""ringproxy's settings: their models, and their loading from a file, the environment and flags.

`address` and `template` need nothing but the standard library, so that workers can use them.
"""
