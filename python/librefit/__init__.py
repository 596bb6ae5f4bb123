"""Move new weights from an RL trainer into a running inference server."""

from librefit._activations import ActivationOffload
from librefit._delivery import Delivery
from librefit._errors import MismatchError, PeerError, RefitError, RefitTimeout, UsageError
from librefit._offload import Offloader, OffloadReport
from librefit._peers import Receiver, Report, Sender
from librefit._pieces import Piece
from librefit._share import share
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
    "Receiver",
    "RefitError",
    "RefitTimeout",
    "Report",
    "Sender",
    "UsageError",
    "memory_report",
    "share",
]
