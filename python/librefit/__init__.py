"""Move new weights from an RL trainer into a running inference server."""

from librefit._activations import ActivationOffload
from librefit._delivery import Delivery
from librefit._errors import MismatchError, PeerError, RefitError, RefitTimeout, UsageError
from librefit._lora import merged_lora
from librefit._megatron import from_megatron
from librefit._offload import Offloader, OffloadReport
from librefit._peers import Receiver, Sender
from librefit._pieces import Piece
from librefit._reports import Plan, PlanRow, Report
from librefit._share import share
from librefit._stream import Stream
from librefit._transformers import from_transformers
from librefit._usage import DeviceUsage, MemoryReport, memory_report

__all__ = [
    "ActivationOffload",
    "Delivery",
    "DeviceUsage",
    "MemoryReport",
    "MismatchError",
    "OffloadReport",
    "Offloader",
    "PeerError",
    "Piece",
    "Plan",
    "PlanRow",
    "Receiver",
    "RefitError",
    "RefitTimeout",
    "Report",
    "Sender",
    "Stream",
    "UsageError",
    "from_megatron",
    "from_transformers",
    "memory_report",
    "merged_lora",
    "share",
]
