"""The exceptions. The native module raises them by name."""


class RefitError(Exception):
    """The base of librefit's errors, and what is raised when the system refuses something."""


class UsageError(RefitError, ValueError, TypeError):
    """A bad argument, or a tensor that cannot be sent or written."""


class MismatchError(RefitError):
    """The two sides disagree about the tensors or the ranks. Nothing was written."""


class PeerError(RefitError):
    """A peer died or failed."""


class RefitTimeout(RefitError, TimeoutError):
    """Nothing moved for `timeout` seconds."""
