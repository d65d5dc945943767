"""The exception types, which the command prints as one line without a traceback.

A fault during a run belongs to exactly one of three classes:

- `BadRecordError`: one record is rejected, and the run continues.
- `CorruptInputError`: the rest of one file is unreadable, and the run ends incomplete.
- `EnvironmentFaultError`: nothing is rejected or committed, and the run stops until it is resumed.

`combo_beam.corpus.faults` assigns the exceptions of libraries to these classes.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from combo_beam.corpus.credentials import redact_secrets


class ReportedError(Exception):
    """Base class of the errors whose message is written for users. The message contains no credentials."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redact_secrets(message))


class UsageError(ReportedError):
    """The arguments are invalid. Nothing was written or removed."""


class OutputConflictError(UsageError):
    """The output directory contains a run that this call cannot resume. `problem` is the reason."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}; pass a different --output, or --overwrite to replace that run")
        self.problem = redact_secrets(problem)


class MissingKeyError(UsageError):
    """No sampled record has the key that was passed to the command-line option `option`."""

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option


class IncompleteError(ReportedError):
    """The work stopped early, and the same call resumes it. `report` is `run.json`, if it was written."""

    def __init__(self, message: str, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.report = report


class RunSupersededError(IncompleteError):
    """Another run has overwritten the output directory."""


class SubmittedError(IncompleteError):
    """The job was submitted to a runner, and the call did not wait for it."""


class InputChangedError(IncompleteError):
    """An input file differs from the version in the plan."""


class EnvironmentFaultError(IncompleteError):
    """The network, the credentials, the memory, the device or the model failed, and no record is at fault."""


class StorageError(EnvironmentFaultError):
    """A file system operation failed on every attempt. `is_transient` is False if access was refused."""

    def __init__(self, message: str, is_transient: bool = True) -> None:
        super().__init__(message)
        self.is_transient = is_transient


class CorruptInputError(ReportedError):
    """The rest of an input file cannot be decoded."""


class MissingColumnError(CorruptInputError):
    """The header of a table has no column for a text key."""


class BadRecordError(ReportedError, ValueError):
    """One record cannot be annotated. The other records of its file can."""


class PartialRecordError(BadRecordError):
    """A record is malformed in a way that truncation causes. At the end of a file, the file is corrupt."""


def describe_error(error: BaseException) -> str:
    """Returns the message of `error` on one line and without credentials.

    The message of a library's error is prefixed with its type.
    """
    message = " ".join(str(error).split())
    return (
        message if isinstance(error, ReportedError) else redact_secrets(f"{type(error).__name__}: {message}")
    )


@contextmanager
def as_usage_error(problem: str) -> Iterator[None]:
    """Converts a failure at the first use of an argument to a `UsageError` that starts with `problem`.

    A transient environment fault is not converted, since the same arguments may work later.
    """
    try:
        yield
    except Exception as error:
        is_refusal = isinstance(error, StorageError) and not error.is_transient
        if isinstance(error, UsageError | IncompleteError) and not is_refusal:
            raise
        # A traceback would print the cause, whose message may contain a URL with credentials.
        raise UsageError(str(error) if is_refusal else f"{problem}: {describe_error(error)}") from None


@contextmanager
def as_environment_fault(problem: str) -> Iterator[None]:
    """Converts a library's error to an `EnvironmentFaultError` that starts with `problem`."""
    try:
        yield
    except UsageError, IncompleteError:
        raise
    except Exception as error:
        raise EnvironmentFaultError(f"{problem}: {describe_error(error)}") from error


def check_choice(option: str, values: Iterable[str], choices: Iterable[str], *extra_choices: str) -> None:
    """Validates the values of an option.

    Args:
        option: The name of the option, for the error message.
        values: The values to validate.
        choices: The valid values.
        *extra_choices: Further values that the message lists, and that the caller has already handled.

    Raises:
        UsageError: A value is not in `choices`.
    """
    choices = list(choices)
    if invalid_values := [value for value in values if value not in choices]:
        raise UsageError(
            f"{option} cannot be {invalid_values[0]!r}; choose from {', '.join([*choices, *extra_choices])}"
        )


def sanitize_for_terminal(line: str) -> str:
    """Returns `line` without credentials and with control codes escaped, for output to a terminal."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in redact_secrets(line)
    )
