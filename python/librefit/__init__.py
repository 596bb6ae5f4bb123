"""Move new weights from an RL trainer into a running inference server."""

from librefit._delivery import Delivery
from librefit._errors import MismatchError, PeerError, RefitError, RefitTimeout, UsageError
from librefit._lora import merged_lora
from librefit._peers import Receiver, Report, Sender
from librefit._pieces import Piece
from librefit._share import share
from librefit._transformers import from_transformers

__all__ = [
    "Delivery",
    "MismatchError",
    "PeerError",
    "Piece",
    "Receiver",
    "RefitError",
    "RefitTimeout",
    "Report",
    "Sender",
    "UsageError",
    "from_transformers",
    "merged_lora",
    "share",
]
