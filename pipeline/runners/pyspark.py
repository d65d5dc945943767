"""The runner for Spark without a Beam job server. Each task runs the Beam graph on its work items."""

import logging
import os
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from combo_beam.corpus.errors import IncompleteError, UsageError, describe_error
from combo_beam.pipeline.plan import FileGroup, Plan, WorkItem
from combo_beam.pipeline.runners.driver import drive_run
from combo_beam.pipeline.runners.errors import classify_failure
from combo_beam.pipeline.runners.preflight import check_local_environment, check_reachable, is_local_cluster
from combo_beam.pipeline.runners.spark_options import read_spark_defaults
from combo_beam.pipeline.settings import Job
from combo_beam.pipeline.state.commit_log import CommitLog
from combo_beam.pipeline.state.run_summary import RunSummary
from combo_beam.pipeline.state.stats import RunStats

_MAX_TASK_CHARACTERS = 50_000_000
"""This is a few minutes of work."""
# The local master attempts a task once, but isolating a record that crashes its worker takes three attempts.
_MAX_LOCAL_ATTEMPTS = 4
_CHECKED_CHARACTERS_PER_TASK = 1_000_000_000
_OWNER_PROPERTY = "spark.comboBeam.owner"


@contextmanager
def open_pyspark(master: str | None) -> Iterator[PysparkRunner]:
    """Yields a runner on the active Spark context, or on a new one that is stopped on exit.

    Args:
        master: The Spark master URL, or None for Spark's configured default.

    Raises:
        UsageError: PySpark is not installed, Spark cannot start, or the active context has a different
            master.
    """
    try:
        from pyspark import SparkConf, SparkContext
    except ImportError:
        raise UsageError("--runner pyspark requires the `spark` extra: pip install '.[spark]'") from None
    # `getOrCreate` ignores the configuration if a context is running, so this property shows who created it.
    owner_id = uuid.uuid4().hex
    configuration = SparkConf().set(_OWNER_PROPERTY, owner_id)
    if master:
        configuration.setMaster(master)
    try:
        context = SparkContext.getOrCreate(configuration.setIfMissing("spark.app.name", "combo-beam"))
    except Exception as error:
        raise UsageError(
            f"cannot start Spark: {describe_error(error).partition(' at org.')[0][:400]}"
        ) from error
    if context.getConf().get(_OWNER_PROPERTY) != owner_id:
        if master and master != context.master:
            raise UsageError(
                f"--spark-master is {master}, but the running Spark session uses {context.master}"
            )
        yield PysparkRunner(context)
        return
    if "PYSPARK_PYTHON" not in os.environ:  # Spark would use the first `python3` on PATH.
        fallback = sys.executable if is_local_cluster(context.master) else context.pythonExec
        context.pythonExec = read_spark_defaults().get("spark.pyspark.python", fallback)
    try:
        yield PysparkRunner(context)
    finally:
        with suppress(Exception):  # SIGINT may also have stopped the JVM.
            context.setLogLevel("OFF")  # Each interrupted task would log a stack trace.
        context.stop()


class PysparkRunner:
    """A `Runner` that distributes work items as tasks of `context`, a `SparkContext`."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def prepare(self, job: Job, addresses: Sequence[str]) -> Job:
        is_remote = not is_local_cluster(self._context.master)
        check_reachable(addresses, "Spark", is_remote)
        if job.device == "auto" and self._context.getConf().get("spark.task.resource.gpu.amount"):
            job = replace(job, device="cuda")
        if not is_remote:
            check_local_environment(job)
        return replace(job, worker_count=job.worker_count or self._context.defaultParallelism)

    def run(self, job: Job, plan: Plan) -> RunSummary:
        def run_work_items(work_items: list[WorkItem], _: RunStats) -> None:
            tasks = list(group_into_tasks(work_items, job.worker_count))
            self._collect_results(
                job, self._context.parallelize(tasks, len(tasks)).map(partial(_run_task, job))
            )

        return drive_run(job, plan, self._check_groups, run_work_items)

    def _check_groups(self, job: Job, groups: Sequence[FileGroup]) -> list[RunStats]:
        text_size = sum(file.text_size for group in groups for file in group.files)
        partition_count = min(len(groups), max(job.worker_count, text_size // _CHECKED_CHARACTERS_PER_TASK))
        return self._collect_results(
            job,
            self._context.parallelize(groups, partition_count).mapPartitions(partial(_check_partition, job)),
        )

    def _collect_results(self, job: Job, rdd: Any) -> list[Any]:
        remaining_attempts = _MAX_LOCAL_ATTEMPTS if self._context.master.startswith("local") else 1
        while True:
            try:
                return rdd.collect()
            except Exception as error:
                remaining_attempts -= 1
                if not remaining_attempts or "Python worker exited" not in str(error):
                    raise IncompleteError(classify_failure(error, job.output).reason) from error


def group_into_tasks(work_items: Sequence[WorkItem], worker_count: int) -> Iterator[list[WorkItem]]:
    """Yields consecutive batches of `work_items`, one for each Spark task.

    Early tasks are large, to amortize Spark's per-task overhead. Later tasks are smaller, so that all
    `worker_count` workers finish at about the same time.
    """
    remaining_size = sum(work_item.text_size for work_item in work_items)
    task_size = 0
    task: list[WorkItem] = []
    for work_item in work_items:
        task.append(work_item)
        task_size += work_item.text_size
        if task_size >= min(remaining_size / (3 * worker_count), _MAX_TASK_CHARACTERS):
            yield task
            remaining_size -= task_size
            task_size = 0
            task = []
    if task:
        yield task


def _run_task(job: Job, work_items: list[WorkItem]) -> None:
    from pyspark import TaskContext

    logging.getLogger("apache_beam").setLevel(logging.ERROR)
    from combo_beam.pipeline.corpus_pipeline import run_in_process

    gpus = TaskContext.get().resources().get("gpu")
    if gpus and gpus.addresses[0].isdecimal():
        job = replace(job, worker_index=int(gpus.addresses[0]))
    run_in_process(job, work_items)


def _check_partition(job: Job, groups: Iterator[FileGroup]) -> list[RunStats]:
    return CommitLog(job).check_groups(groups)
