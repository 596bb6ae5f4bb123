"""What the adapters for vLLM and SGLang share.

In a worker, an `Intake` traces the engine's loader through a `Host`, and receives. In the trainer,
a `Driver` takes each server through its life cycle with a `Control`.
"""

from librefit.engines._driver import Offloads, RefitReport

__all__ = ["Offloads", "RefitReport"]
