"""Converts an exception from a worker or a runner into a one-line message."""

import re
from dataclasses import dataclass

from combo_beam.corpus.errors import (
    InputChangedError,
    RunSupersededError,
    StorageError,
    UsageError,
    describe_error,
)
from combo_beam.corpus.faults import DISK_FULL_ERRNOS
from combo_beam.corpus.io.locations import Location

_BEAM_STEP_MARKER = " [while running"
_LAST_PYTHON_ERROR_PATTERN = re.compile(r"(?s).*Traceback \(most recent call last\):\n(?: [^\n]*\n)+([^\n]+)")
# A `StorageError` has already been retried.
_FATAL_ERRORS = (RunSupersededError, UsageError, InputChangedError, StorageError)


@dataclass(frozen=True)
class Failure:
    """A picklable description of an exception."""

    reason: str
    is_fatal: bool = False
    """Whether all work should stop, since a new worker would fail in the same way."""


def classify_failure(error: BaseException, output: Location) -> Failure:
    """Returns the reason for `error`, and whether it is fatal.

    Args:
        error: The exception, which Beam or Spark may have wrapped.
        output: The output directory, which is named if the disk is full.

    Raises:
        KeyboardInterrupt: `error` is or wraps a `KeyboardInterrupt`.
    """
    # Beam raises a copy of the error, with the step name appended to the message.
    while error.__context__ and _BEAM_STEP_MARKER in str(error):
        error = error.__context__
    if isinstance(error, KeyboardInterrupt):
        raise KeyboardInterrupt
    if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
        return Failure(f"insufficient disk space for output {output} ({error.strerror})", is_fatal=True)
    remote_error = _LAST_PYTHON_ERROR_PATTERN.match(str(error))
    reason = remote_error[1] if remote_error else describe_error(error)
    return Failure(reason.partition(_BEAM_STEP_MARKER)[0][:600], is_fatal=isinstance(error, _FATAL_ERRORS))
