"""Trainer and engine ranks, each in a thread or a process of its own."""

import contextlib
import gc
import os
import pickle
import traceback
from concurrent.futures import ThreadPoolExecutor

import backends
import driver
import librefit
from helpers import MIB, spawner
from parts import Holding

TIMEOUT = 20

spawner.set_forkserver_preload(["torch", "librefit", "pytest"])


class Rank:
    """The tensors of one rank, and its sender or receiver."""

    def __init__(self):
        self.memories, self.holdings, self.peer = {}, [], None
        self.offloader = None

    def memory(self, gpu):
        if gpu not in self.memories:
            self.memories[gpu] = backends.open_memory(gpu)
        return self.memories[gpu]

    def hold(self, parts):
        self.holdings += [Holding(part, self.memory(part.gpu)) for part in parts]
        self.fill(None)

    def pieces(self):
        return [piece for holding in self.holdings for piece in holding.pieces]

    def share(self):
        librefit.share(self.pieces())

    def open(self, kind, endpoint, options):
        self.peer = kind(self.pieces(), endpoint, **{"timeout": TIMEOUT, **options})

    def fill(self, version, delay=0):
        for holding in self.holdings:
            holding.fill(version, delay)

    def check(self, version):
        for holding in self.holdings:
            holding.check(version)

    def take_part(self, version):
        """Push, or pull if an update comes soon. Return the report, the error or None."""
        try:
            if isinstance(self.peer, librefit.Sender):
                return self.peer.push(version)
            return self.peer.pull(wait=0.05)
        except librefit.RefitError as error:
            return error.with_traceback(None)

    def state(self):
        return self.peer.state

    def close_peer(self):
        if self.peer:
            self.peer.close()
        self.peer = None

    def close(self):
        self.close_peer()
        self.holdings.clear()
        self.offloader = None
        while self.memories:
            self.memories.popitem()[1].close()


@contextlib.contextmanager
def no_leaks():
    if backends.BACKEND != "double":
        yield
        return
    before = driver.live_handles()
    yield
    if driver.live_handles() != before:
        gc.collect()
    assert driver.live_handles() == before


class Threaded:
    """Runs functions of a `Rank`, one at a time, on a thread that does nothing else."""

    def __init__(self):
        self._thread, self._rank = ThreadPoolExecutor(1), Rank()

    def _run(self, function, arguments):
        return function(self._rank, *arguments)

    def start(self, function, *arguments):
        return self._thread.submit(self._run, function, arguments)

    def call(self, function, *arguments):
        return self.start(function, *arguments).result()

    def start_pull(self, pushes):
        """Pull until there is an outcome, or until those futures have ended without giving one."""
        return self._thread.submit(self._pull, pushes)

    def _pull(self, pushes):
        while True:
            ended = all(push.done() for push in pushes)
            if (outcome := self._run(Rank.take_part, (None,))) or ended:
                return outcome

    def close(self):
        with self._thread:
            self.call(Rank.close)


def _serve(pipe, environment):
    os.environ.clear()
    os.environ.update(environment)
    backends.start()
    rank = Rank()
    with no_leaks():
        while request := pipe.recv():
            function, arguments = pickle.loads(request)
            try:
                pipe.send((function(rank, *arguments), None))
            except Exception:
                pipe.send((None, traceback.format_exc()))
        rank.close()


class Died:
    """What a call returns if its process is gone."""


class Spawned(Threaded):
    """The same, with the `Rank` in a process that has these additions to its environment."""

    def __init__(self, environment):
        super().__init__()
        self._pipe, theirs = spawner.Pipe()
        self._process = spawner.Process(target=_serve, args=(theirs, os.environ | environment))
        self._process.start()
        theirs.close()
        self.pid, self._died = self._process.pid, False

    def _run(self, function, arguments):
        try:
            self._pipe.send(pickle.dumps((function, arguments)))
            result, failure = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._died = True
            return Died()
        assert not failure, failure
        return result

    def call(self, function, *arguments):
        result = super().call(function, *arguments)
        assert not isinstance(result, Died), f"the process died in {function.__name__}"
        return result

    def kill(self):
        self._died = True
        self._process.kill()
        self._process.join()

    def close(self):
        """Unless it has died, the process must end by itself and leak nothing."""
        with self._pipe, self._thread:
            with contextlib.suppress(ConnectionError):
                self._pipe.send(None)
            self._process.join(TIMEOUT)
            self._process.kill()
            self._process.join()
        assert self._died or self._process.exitcode == 0, "a rank failed as it closed"


def everywhere(ranks, function, *arguments):
    """Run the function on all the ranks at once."""
    futures = [rank.start(function, *arguments) for rank in ranks]
    return [future.result() for future in futures]


def _join(rank, parts, shared, kind, endpoint, options):
    rank.hold(parts)
    if shared:
        rank.share()
    rank.open(kind, endpoint, options)


class Job:
    """A trainer and its engines. A rank gets a process if it is given an environment, even {}."""

    def __init__(self, endpoint, stack):
        self.endpoint, self._stack = endpoint, stack
        self.senders, self.receivers, self.version = [], [], 0
        self._joining = []

    def rank(self, environment=None):
        rank = Threaded() if environment is None else Spawned(environment)
        self._stack.callback(rank.close)
        return rank

    def _add(self, kind, parts, environment, shared, options):
        rank = self.rank(environment)
        self._joining.append(rank.start(_join, parts, shared, kind, self.endpoint, options))
        return rank

    def sender(self, parts, environment=None, shared=False, **options):
        options = {"bucket_bytes": MIB, **options}
        self.senders.append(self._add(librefit.Sender, parts, environment, shared, options))
        return self.senders[-1]

    def receiver(self, parts, environment=None, **options):
        self.receivers.append(self._add(librefit.Receiver, parts, environment, False, options))
        return self.receivers[-1]

    def pair(self, parts, environment=None, **options):
        """One sender and one receiver that hold the same parts."""
        return self.sender(parts, environment, **options), self.receiver(parts, environment)

    def settle(self):
        """Wait until every rank has made its tensors and its peer."""
        while self._joining:
            assert not isinstance(self._joining.pop().result(), Died)

    def step(self, delay=0):
        """Give the trainer new values, `delay` seconds from now, and poison the engines."""
        self.settle()
        self.version += 1
        everywhere(self.senders, Rank.fill, self.version, delay)
        everywhere(self.receivers, Rank.fill, None)

    def attempt(self, push=Rank.take_part):
        """Return each sender's and then each receiver's outcome."""
        pushes = [sender.start(push, self.version) for sender in self.senders]
        pulls = [receiver.start_pull(pushes) for receiver in self.receivers]
        return [future.result() for future in pushes + pulls]

    def check(self, reports):
        assert all(isinstance(report, librefit.Report) for report in reports), reports
        assert {report.version for report in reports} == {self.version}
        for outcome in everywhere(self.senders + self.receivers, Rank.check, self.version):
            assert not isinstance(outcome, Died)
        return reports

    def update(self, times=1):
        """Run whole updates, check every byte after each, and return the last one's reports."""
        for _ in range(times):
            self.step()
            reports = self.check(self.attempt())
        return reports
