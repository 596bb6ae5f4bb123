"""Two NCCL ranks on one card, which pass for two hosts, and an abort after one is killed."""

import ctypes
import os
import time
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p

from bench.figures import record
from bench.processes import Remote, RemoteError, finish_all
from integration.gpu.probes.driver import Driver, load, widen

SIZE = 4 << 20
BYTES = (0x11, 0x22)  # by rank
ORPHAN_SECONDS = 1
ABORT_SECONDS = 10

_IN_PROGRESS = 7
_UINT8 = _NON_BLOCKING_STREAM = 1
_UNSET = -(2**31)


class _UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class _Config(ctypes.Structure):
    """ncclConfig_t as of 2.17. Later versions read its size and fill in the rest."""

    _fields_ = (
        ("size", c_size_t),
        ("magic", c_uint),
        ("version", c_uint),
        ("blocking", c_int),
        ("cgaClusterSize", c_int),
        ("minCTAs", c_int),
        ("maxCTAs", c_int),
        ("netName", c_char_p),
    )


class NcclError(Exception):
    pass


class Rank:
    def __init__(self, device: str, rank: int) -> None:
        os.environ.update(NCCL_HOSTID=f"probe-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
        os.environ.setdefault("NCCL_DEBUG", "WARN")
        self._rank, self._driver = rank, Driver(device)
        self._nccl = load("libnccl.so.2", device)  # on a GPU, the copy that PyTorch has loaded
        self._communicator = c_void_p()
        self._stream = self._driver.get("cuStreamCreate", _NON_BLOCKING_STREAM)
        self._sent, self._received = (self._driver.get("cuMemAlloc", SIZE) for _ in range(2))
        self._driver.fill(self._sent, SIZE, BYTES[rank])
        self._driver.fill(self._received, SIZE, 0)

    def unique_id(self) -> bytes:
        unique = _UniqueId()
        self._call("ncclGetUniqueId", byref(unique))
        return bytes(unique)

    def join(self, unique: bytes) -> None:
        config = _Config(ctypes.sizeof(_Config), 0xCAFEBEEF, 21700, 0, _UNSET, _UNSET, _UNSET)
        place = (2, _UniqueId.from_buffer_copy(unique), self._rank)
        self._call("ncclCommInitRankConfig", byref(self._communicator), *place, byref(config))
        _await(self._is_settled)

    def exchange(self, patience: float = float("inf")) -> bool:
        """Return whether the other rank's bytes came in time."""
        route = (SIZE, _UINT8, 1 - self._rank, self._communicator, self._stream)
        self._call("ncclGroupStart")
        self._call("ncclSend", self._sent, *route)
        self._call("ncclRecv", self._received, *route)
        self._call("ncclGroupEnd")
        done = _await(lambda: self._is_settled() and self._driver.is_idle(self._stream), patience)
        return done and self._driver.holds(self._received, SIZE, BYTES[1 - self._rank])

    def exchange_with_the_dead(self) -> str:
        try:
            return "it finishes" if self.exchange(ORPHAN_SECONDS) else "it stays pending"
        except NcclError as error:
            return str(error)

    def abort(self) -> float:
        """Return the seconds until the stream is free again."""
        start = time.monotonic()
        self._call("ncclCommAbort", self._communicator)
        _await(lambda: self._driver.is_idle(self._stream))
        return time.monotonic() - start

    def _is_settled(self) -> bool:
        state = c_int()
        self._call("ncclCommGetAsyncError", self._communicator, byref(state))
        _check("the communicator", state.value)
        return state.value != _IN_PROGRESS

    def _call(self, name: str, *arguments: object) -> None:
        _check(name, getattr(self._nccl, name)(*widen(arguments)))


def _check(subject: str, status: int) -> None:
    if status not in (0, _IN_PROGRESS):
        raise NcclError(f"{subject} gave error {status}")


def _await(condition: Callable[[], bool], patience: float = float("inf")) -> bool:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def exchange_and_abort(device: str) -> None:
    with Remote(Rank, device, 0) as survivor, Remote(Rank, device, 1) as victim:
        unique = survivor.call("unique_id")
        finish_all(survivor.begin("join", unique), victim.begin("join", unique))
        arrived = finish_all(survivor.begin("exchange"), victim.begin("exchange"))
        record("they exchange data", all(arrived))
        victim.kill()
        record("exchange with a killed rank", survivor.call("exchange_with_the_dead"))
        try:
            record("abort", 1e3 * survivor.begin("abort").finish(ABORT_SECONDS), "ms")
            record("abort ends", True)
        except RemoteError as error:
            record("abort ends", str(error))
