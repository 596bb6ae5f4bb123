"""Refit SGLang. Start the server with `--custom-weight-loader librefit.sglang.load`.

Nothing here imports SGLang, so a trainer does not need it.
"""

from librefit.sglang._loader import load
from librefit.sglang._refitter import Refitter

__all__ = ["Refitter", "load"]
