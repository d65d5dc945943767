"""The Beam graph of a run, with the steps Plan, Read, Annotate, Write, Check and Finish.

Read, Annotate and Write are fused and pass whole chunks, so no text is shuffled.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.utils.shared import Shared

from combo_beam.pipeline.plan import FileGroup, WorkItem, create_work_items
from combo_beam.pipeline.settings import Job
from combo_beam.pipeline.state.commit_log import CommitLog
from combo_beam.pipeline.state.resume import load_plan
from combo_beam.pipeline.state.run_summary import finish_run
from combo_beam.pipeline.state.stats import COUNTER_NAMES, RunStats, merge_stats
from combo_beam.pipeline.worker.cancellation import iter_until_cancelled
from combo_beam.pipeline.worker.processor import (
    MAX_IN_PROCESS_ATTEMPTS,
    Part,
    annotate_chunk,
    load_job_annotator,
    write_part,
)
from combo_beam.pipeline.worker.reader import Chunk, read_work_item
from combo_beam.pipeline.worker.watchdog import exit_if_hung

METRICS_NAMESPACE = "combo_beam"


class _JobFn(beam.DoFn):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job


class ReadChunksFn(_JobFn):
    """Reads the chunks of a work item that are not committed yet."""

    def process(self, work_item: WorkItem) -> Iterator[Chunk]:
        job = self._job
        # The following steps are fused, so they run while this generator is suspended in the context.
        with exit_if_hung(job):
            committed_parts = CommitLog(job).list_committed_parts(work_item.group.index)
            yield from iter_until_cancelled(
                job, read_work_item(work_item, job.settings.read, committed_parts)
            )


class AnnotateChunkFn(_JobFn):
    """Annotates a chunk, in a subprocess if `MAX_IN_PROCESS_ATTEMPTS` earlier attempts did not finish."""

    def setup(self) -> None:
        with exit_if_hung(self._job):
            self._annotator = load_job_annotator(self._job)

    def process(self, chunk: Chunk) -> Iterator[Part]:
        unfinished_attempt_count = CommitLog(self._job).record_attempt_start(chunk.part_id)
        use_subprocess = unfinished_attempt_count >= MAX_IN_PROCESS_ATTEMPTS
        yield annotate_chunk(self._job, chunk, None if use_subprocess else self._annotator)


class WritePartFn(_JobFn):
    """Writes a part, and yields its statistics if this attempt committed it."""

    def process(self, part: Part) -> Iterator[RunStats]:
        if write_part(self._job, part):
            for name in COUNTER_NAMES:
                Metrics.counter(METRICS_NAMESPACE, name).inc(part.stats.counts[name])
            yield part.stats


class AnnotateWorkItems(beam.PTransform):
    """Maps the work items of `job` to the statistics of each part that is committed."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, work_items: beam.PCollection) -> beam.PCollection:
        return (
            work_items
            | "Read" >> beam.ParDo(ReadChunksFn(self._job))
            | "Annotate" >> beam.ParDo(AnnotateChunkFn(self._job))
            | "Write" >> beam.ParDo(WritePartFn(self._job))
        )


class AnnotateCorpus(beam.PTransform):
    """Runs all of `job`, from loading the plan in its output directory to writing `_SUCCESS`."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return (
            begin
            | "Job" >> beam.Create([self._job], reshuffle=False)
            | "Plan" >> beam.FlatMap(_list_work_items)
            | "Distribute work items" >> beam.Reshuffle()
            | AnnotateWorkItems(self._job)
            | "Wait for all parts" >> beam.CombineGlobally(merge_stats)
            | "List groups" >> beam.FlatMap(_list_groups, self._job)
            | "Distribute groups" >> beam.Reshuffle()
            | "Check" >> beam.Map(_check_group, self._job)
            | "Merge statistics" >> beam.CombineGlobally(merge_stats)
            | "Finish" >> beam.Map(_finish_run, self._job)
        )


def _list_work_items(job: Job) -> Iterator[WorkItem]:
    return create_work_items(load_plan(job).groups, job.settings.read.block_size, job.worker_count)


def _list_groups(_: RunStats, job: Job) -> Iterable[FileGroup]:
    return load_plan(job).groups


def _check_group(group: FileGroup, job: Job) -> RunStats:
    return CommitLog(job).check_group(group)


def _finish_run(stats: RunStats, job: Job) -> None:
    finish_run(job, stats)


@dataclass
class _Channel:
    """The source and sink of an in-process pipeline. They are unpicklable, so steps use `Shared`."""

    work_items: Iterable[WorkItem]
    on_commit: Callable[[RunStats], None]


def run_in_process(
    job: Job, work_items: Iterable[WorkItem], on_commit: Callable[[RunStats], None] = lambda stats: None
) -> None:
    """Runs Read, Annotate and Write in this thread.

    Args:
        job: The job that the work items belong to.
        work_items: The work items. Each is requested only after the previous one is complete.
        on_commit: Called with the statistics of each part that is committed.
    """
    channel = _Channel(work_items, on_commit)
    handle = Shared()
    handle.acquire(lambda: channel)
    pipeline = beam.Pipeline(FnApiRunner(), PipelineOptions([]))
    Path(pipeline.local_tempdir).rmdir()  # It is unused, and a killed worker would leave it behind.
    _ = (
        pipeline
        | beam.Impulse()
        | "Plan" >> beam.FlatMap(_receive_work_items, handle)
        | AnnotateWorkItems(job)
        | "Report" >> beam.Map(_report_commit, handle)
    )
    pipeline.run().wait_until_finish()


def _get_channel(handle: Shared) -> _Channel:
    def raise_missing_channel() -> _Channel:
        raise RuntimeError("an in-process pipeline was moved to another process")

    return handle.acquire(raise_missing_channel)


def _receive_work_items(_: bytes, handle: Shared) -> Iterator[WorkItem]:
    yield from _get_channel(handle).work_items


def _report_commit(stats: RunStats, handle: Shared) -> None:
    _get_channel(handle).on_commit(stats)
