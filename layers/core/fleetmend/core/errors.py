"""The errors that fleetmend raises on purpose. Their text is safe to log and to report."""


class FleetmendError(Exception):
    """The base of them all. Any other exception is a bug, and is reported as unexpected."""


class UsageError(FleetmendError):
    """The config, an event or an argument is wrong. Trying again cannot help."""


class NothingToRun(UsageError):
    """No configured fix and cluster fit the request."""

    OPENING = "there is nothing to run: "
    """How its text begins. A function's error reaches the command as text, from every release."""


class NoRegion(UsageError):
    """AWS is needed, and nothing says in which region."""


class StoreError(FleetmendError):
    """The state store cannot be read or written."""


class RemoteError(FleetmendError):
    """A cluster or AWS did not answer, or answered with an error."""

    def __init__(self, message: str, *, status: int = 0, code: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class Stopped(KeyboardInterrupt):
    """A signal has asked the process to end. Unlike in a crash, there is time to tidy up."""

    def __init__(self, number: int) -> None:
        super().__init__(f"signal {number}")
        self.number = number


NO_ANSWER = (RemoteError, UsageError, LookupError, TypeError, ValueError, AttributeError)
"""What asking a cluster raises if it is silent, if its token cannot be read, or if its answer has a strange shape."""


def explain(error: BaseException) -> str:
    return str(error) if isinstance(error, FleetmendError) else f"unexpected {type(error).__name__}: {error}"
