"""An engine rank's call to the trainer's desk, which lasts while it carries out one order."""

import select

from librefit.engines._orders import WELCOME, Note, Order, write_note
from librefit.engines._sockets import dial, shut

_LEAST_PATIENCE, _MOST_PATIENCE = 2, 30  # as a receiver's, with a silent host


class Call:
    def __init__(self, order: Order) -> None:
        """Raises `OSError` unless the trainer awaits an answer to this order."""
        self._order = order
        patience = max(min(order.timeout / 2, _MOST_PATIENCE), _LEAST_PATIENCE)
        self._line = dial(order.desk, int(patience))
        try:
            self._line.sendall(order.ticket.encode())
            if self._line.recv(len(WELCOME)) != WELCOME:
                raise ConnectionError("the order has lapsed")
        except OSError:
            self.close()
            raise

    def is_attended(self) -> bool:
        """Whether the trainer still means to push."""
        poller = select.poll()
        poller.register(self._line, select.POLLIN)
        return not poller.poll(0)

    def answer(self, note: Note) -> None:
        self._line.sendall(write_note(self._order, note))

    def close(self) -> None:
        shut(self._line)
        self._line.close()
