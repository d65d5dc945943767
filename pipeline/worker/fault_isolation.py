"""Isolates the record that makes a chunk fail, so that the other records can be annotated."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from combo_beam.corpus.errors import (
    BadRecordError,
    EnvironmentFaultError,
    IncompleteError,
    ReportedError,
    UsageError,
    describe_error,
)
from combo_beam.corpus.faults import (
    is_environment_fault,
    is_resource_failure,
    retry_environment_faults,
)
from combo_beam.corpus.records import Annotatable, Origin, PretokenizedSentence, RawTextRecord
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.pipeline.worker.subprocesses import ParentConnection, Supervisor, Worker, WorkerExited

AnnotateFunction = Callable[[Sequence[Annotatable]], SentenceBatch]

_PROBE_COLUMNS = [[value] for value in ("Works", "work", "VERB", "V", "_", "_", "_", "_", "_")]


class WorkerCrashError(Exception):
    """The subprocess died or timed out during annotation."""


def make_probe_record(record: Annotatable) -> Annotatable:
    """Returns a valid record that is routed to the same language and model as `record`."""
    origin = Origin(
        "probe",
        "probe",
        language_tag=record.origin.language_tag,
        record_texts=record.origin.record_texts or (record.text,),
    )
    if isinstance(record, RawTextRecord):
        return RawTextRecord(origin, 1, "This works.")
    return PretokenizedSentence(origin, 1, "Works", _PROBE_COLUMNS, [0], [5], comments=record.comments)


def bisect_failures[Result, AnyAnnotatable: Annotatable](
    annotate: Callable[[Sequence[Any]], Result],
    records: Sequence[AnyAnnotatable],
    reject: Callable[[AnyAnnotatable, str], None],
) -> Iterator[Result]:
    """Annotates `records`, and recursively bisects them on failure.

    A record is rejected only if it fails twice in isolation, the error is not an environment fault, and its
    model can annotate a probe record.

    Args:
        annotate: Annotates a sequence of records.
        records: The records to annotate.
        reject: Called with each rejected record and the reason.

    Yields:
        The results of `annotate` for consecutive slices of `records`, omitting rejected records.

    Raises:
        EnvironmentFaultError: An environment fault persisted through the retries, or the probe record failed.
        UsageError: `annotate` raised it.
    """
    result, error = _try_annotate(annotate, records)
    if error and len(records) == 1:
        result, error = _try_annotate(annotate, records)
    if error is None:
        yield result
        return
    if not records:
        raise error
    _, probe_error = _try_annotate(annotate, [make_probe_record(records[0])])
    if probe_error:
        raise EnvironmentFaultError(
            f"the model also fails on a valid sentence: {describe_error(probe_error)}"
        )
    if len(records) == 1:
        reason = describe_error(error)
        reject(records[0], reason if isinstance(error, BadRecordError) else f"annotation failed: {reason}")
        return
    middle = len(records) // 2
    yield from bisect_failures(annotate, records[:middle], reject)
    yield from bisect_failures(annotate, records[middle:], reject)


def _try_annotate(
    annotate: Callable[[Sequence[Any]], Any], records: Sequence[Annotatable]
) -> tuple[Any, Exception | None]:
    """Returns the result, or an error that a record may have caused or that fewer records may avoid."""

    def is_retryable(error: Exception) -> bool:
        return is_environment_fault(error) and not (is_resource_failure(error) and len(records) > 1)

    try:
        return retry_environment_faults(lambda: annotate(records), is_retryable), None
    except UsageError, EnvironmentFaultError:
        raise
    except Exception as error:
        return None, error.with_traceback(None)  # The traceback would keep the batch alive.


@contextmanager
def run_in_subprocess(annotate: AnnotateFunction, timeout_seconds: float) -> Iterator[AnnotateFunction]:
    """Runs an annotation function in a subprocess, which is restarted after a crash.

    Args:
        annotate: A picklable annotation function.
        timeout_seconds: The time without a heartbeat after which the subprocess is killed.

    Yields:
        A proxy for `annotate`. It raises `WorkerCrashError` if the subprocess dies or times out, or
            `MemoryError` if the kernel's OOM killer was active.
    """
    worker: Worker | None = None

    def annotate_in_worker(records: Sequence[Annotatable]) -> SentenceBatch:
        nonlocal worker
        oom_kill_count = _count_oom_kills()
        worker = worker or supervisor.start_worker(_serve_annotation_requests, annotate)
        worker.send(records)
        _, reply = supervisor.receive()
        if isinstance(reply, WorkerExited):
            worker = None
            if _count_oom_kills() > oom_kill_count:
                raise MemoryError(f"{reply.reason} because the machine ran out of memory")
            raise WorkerCrashError(reply.reason)
        if isinstance(reply, Exception):
            raise reply
        return reply

    with Supervisor(timeout_seconds) as supervisor:
        yield annotate_in_worker


def _count_oom_kills() -> int:
    """Returns how many processes Linux has killed for lack of memory, or 0 on other systems."""
    with suppress(OSError):
        if match := re.search(r"(?m)^oom_kill (\d+)", Path("/proc/vmstat").read_text()):
            return int(match[1])
    return 0


def _serve_annotation_requests(parent: ParentConnection, annotate: AnnotateFunction) -> None:
    while True:
        try:
            parent.send(annotate(parent.receive()))
        except Exception as error:
            parent.send(_make_picklable(error))


def _make_picklable(error: Exception) -> Exception:
    """Returns an error of the same fault class. A library's own type may fail to unpickle."""
    if isinstance(error, ReportedError):
        return error
    if is_resource_failure(error):
        return MemoryError(describe_error(error))
    return (IncompleteError if is_environment_fault(error) else RuntimeError)(describe_error(error))
