"""Every failure that is not a bug, each with the exit status that the command line gives it."""

import difflib
from collections.abc import Iterable, Sequence
from typing import ClassVar


class ColdchainError(Exception):
    """Base class. The message says what is wrong, where, and what to do."""

    exit_status: ClassVar[int]

    def details(self) -> dict[str, object]:
        """What `--json` prints beside the message."""
        return {}


class UsageError(ColdchainError):
    """Wrong arguments or settings, or a name that does not exist."""

    exit_status = 2


class MissingExtra(UsageError):
    """An optional package or program is not installed."""


class PermissionDenied(UsageError):
    """MLflow knows this user, and does not allow the request."""


class OutsideDomain(UsageError):
    """A variant declines an input for which it may not give the source's answer."""


class Refused(ColdchainError):
    """The source or a target cannot be handled correctly. Trying again changes nothing."""

    exit_status = 3


class CheckFailed(ColdchainError):
    """A result does not compute what its source does, or a gate said no."""

    exit_status = 4


class VerificationFailed(ColdchainError):
    """Files are not the ones that were signed, or the signer is not trusted."""

    exit_status = 4


class Unavailable(ColdchainError):
    """A service did not answer. A retry may help."""

    exit_status = 5


class OutOfResources(Unavailable):
    """The machine ran out of memory or disk, or a child process out of time."""


def require_no_problems(title: str, problems: Sequence[str]) -> None:
    """Raise `VerificationFailed` with one line for each problem, if there is any."""
    if problems:
        raise VerificationFailed("\n  ".join([title, *problems]))


def is_outage(error: BaseException) -> bool:
    """Whether trying again soon may help. A model that ran out of time or memory would soon do so again."""
    return isinstance(error, Unavailable) and not isinstance(error, OutOfResources)


def suggestion(wrong: str, known: Iterable[str], count: int = 3) -> str:
    """A sentence offering the known names nearest to a wrong one, or nothing if none is known."""
    names = list(known)
    if close := difflib.get_close_matches(wrong, names, n=count, cutoff=0.5):
        return f" Did you mean {' or '.join(map(repr, close))}?"
    if not names:
        return ""
    return f" Known: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."
