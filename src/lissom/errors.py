"""The errors that Lissom raises for bad input. Each message names the cause."""


class LissomError(Exception):
    """Base class. The command line prints these without a traceback."""


class ConfigError(LissomError, ValueError):
    """An option is unknown, out of range, or contradicts another."""


class DatasetError(LissomError):
    """A dataset is missing, damaged, or lacks what was asked for."""


class FolderError(LissomError):
    """A policy folder cannot be read or written."""


class ObservationError(LissomError, ValueError):
    """An observation does not match the policy's spec."""


class ProposalError(LissomError, ValueError):
    """An agent's chunk is misshapen, not finite or wild, or its actions are not the guard's."""


class RobotError(LissomError):
    """A robot cannot be reached, does not fit the policy, or had to be stopped."""


class ServerError(LissomError):
    """A policy server cannot be started or reached, is late, or broke the protocol."""


class TaskError(LissomError):
    """A task is unknown, not installed, or does not fit the policy."""


def one_line(cause: object) -> str:
    """Another library's message, as a part of one of these."""
    return " ".join(str(cause).split())
