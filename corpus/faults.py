"""Assigns the exceptions of libraries to the fault classes of `errors`, and retries environment faults."""

import errno
import logging
import lzma
import random
import re
import time
import zlib
from collections.abc import Callable
from compression import zstd

import pyarrow as pa

from combo_beam.corpus.errors import (
    EnvironmentFaultError,
    IncompleteError,
    ReportedError,
    StorageError,
    UsageError,
    describe_error,
)
from combo_beam.corpus.heartbeat import send_heartbeat

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
BACKOFF_SECONDS = (0.25, 0.5, 1, 2, 4, 8, 16)
"""The delay before each retry."""
SHORT_RETRY_COUNT = 4
"""The retry count for a probably permanent fault. A refreshed token or freed memory can still resolve it."""
_RETRY_TIMEOUT_SECONDS = 60

# torch, ONNX Runtime and zstd report these conditions only in the message of a generic exception.
_RESOURCE_FAILURE = re.compile(
    r"(?i)out ?of ?memory|not enough memory|bad_alloc|(failed to|can't|cannot|could not) allocate"
    r"|can't start new thread|CUDA (driver )?error|CU(BLAS|DNN)_STATUS|AcceleratorError"
)
_AUTHENTICATION_TYPE = re.compile(r"Credential|Authentication|error_perm")
_NON_RETRYABLE_ERRORS = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_logger = logging.getLogger(__name__)


def is_resource_failure(error: BaseException) -> bool:
    """Returns whether `error` reports exhausted memory or a failed device."""
    if isinstance(error, ReportedError):
        return False
    return isinstance(error, MemoryError) or _RESOURCE_FAILURE.search(describe_error(error)) is not None


def is_environment_fault(error: BaseException) -> bool:
    """Returns whether `error`, raised during annotation, must not be attributed to a record."""
    if isinstance(error, IncompleteError | UsageError | OSError | ImportError):
        return True
    return is_resource_failure(error)


def is_decoder_error(error: BaseException) -> bool:
    """Returns whether `error`, raised by a decoder, means that the bytes are corrupt.

    The decoder must read from a `VerifiedFile`, which never raises an `OSError`. An `OSError` without an
    `errno` then comes from the decoder itself, as in gzip, bz2 and Arrow.
    """
    if is_resource_failure(error):
        return False
    if isinstance(error, OSError):
        return error.errno is None
    return isinstance(error, (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, pa.ArrowException))


def wait_before_retry(retry_index: int) -> None:
    """Sleeps for `BACKOFF_SECONDS[retry_index]`, with jitter so that workers do not retry simultaneously."""
    send_heartbeat()
    time.sleep(BACKOFF_SECONDS[retry_index] * random.uniform(0.8, 1.2))


def retry_environment_faults[Result](
    operation: Callable[[], Result], is_retryable: Callable[[Exception], bool] = is_environment_fault
) -> Result:
    """Loads or runs a model, and retries that `SHORT_RETRY_COUNT` times with backoff.

    Args:
        operation: An idempotent function.
        is_retryable: Returns whether an error is retried. A usage error never is.

    Returns:
        The result of `operation`.

    Raises:
        EnvironmentFaultError: Every attempt failed.
    """
    retry_index = 0
    while True:
        try:
            return operation()
        except Exception as error:
            if isinstance(error, UsageError | StorageError) or not is_retryable(error):
                raise
            if retry_index == SHORT_RETRY_COUNT:
                raise EnvironmentFaultError(describe_error(error)) from error
        wait_before_retry(retry_index)
        retry_index += 1


def run_with_retries[Result](
    operation: Callable[[], Result], description: str, reset: Callable[[], None] = lambda: None
) -> Result:
    """Runs a file system operation, and retries it with exponential backoff.

    Args:
        operation: An idempotent function.
        description: The start of the error message, such as "cannot read s3://bucket/key".
        reset: Called before each retry, to discard connections.

    Returns:
        The result of `operation`.

    Raises:
        StorageError: Every attempt failed.
        OSError: The error is not retryable: the file is missing or exists, or the disk is full.
    """
    deadline = time.monotonic() + _RETRY_TIMEOUT_SECONDS
    retry_index = 0
    while True:
        try:
            return operation()
        except (ReportedError, *_NON_RETRYABLE_ERRORS):
            raise
        except Exception as error:
            error_number = getattr(error, "errno", None)
            if error_number in DISK_FULL_ERRNOS:
                raise
            message = f"{description}: {describe_error(error)}"
            is_transient = _is_transient(error)
        retry_count = len(BACKOFF_SECONDS) if is_transient else SHORT_RETRY_COUNT
        is_timed_out = retry_index >= SHORT_RETRY_COUNT and time.monotonic() > deadline
        if retry_index >= retry_count or is_timed_out or error_number in (errno.EACCES, errno.EROFS):
            raise StorageError(message, is_transient)
        if retry_index >= SHORT_RETRY_COUNT:
            _logger.warning("%s; retrying", message)
        reset()
        wait_before_retry(retry_index)
        retry_index += 1


def _is_transient(error: Exception) -> bool:
    # aiohttp has `status`, gcsfs `code`, and requests and the Hub client a response.
    response_status = getattr(getattr(error, "response", None), "status_code", None)
    status = response_status or getattr(error, "status", None) or getattr(error, "code", None)
    if isinstance(status, int) and 400 <= status < 500:
        return status in (408, 429)
    if isinstance(error, PermissionError):
        return "expired" in str(error).lower()
    if isinstance(error, ValueError | TypeError | LookupError | ImportError | NotImplementedError):
        return False
    error_number = getattr(error, "errno", None)
    is_invalid_request = error_number in (errno.EINVAL, errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP)
    return not (is_invalid_request or _AUTHENTICATION_TYPE.search(type(error).__name__))
