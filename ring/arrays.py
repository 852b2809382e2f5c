"""numpy, imported when it is first used.

Building a ring needs it, but looking keys up in a table that another process has built does not.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["np"]


class _Numpy:
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("numpy"), name)


if TYPE_CHECKING:
    import numpy as np
else:
    np = _Numpy()
