"""Move new weights from an RL trainer into a running inference server."""

from librefit._delivery import Delivery
from librefit._errors import MismatchError, PeerError, RefitError, RefitTimeout, UsageError
from librefit._peers import Receiver, Report, Sender
from librefit._pieces import Piece
from librefit._share import share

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
    "share",
]
