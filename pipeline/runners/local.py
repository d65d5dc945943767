"""The default runner. It runs the Beam graph in one process per core, and opens no port."""

import gc
import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tqdm import tqdm

from combo_beam.corpus.errors import IncompleteError
from combo_beam.model.backends.devices import count_usable_gpus
from combo_beam.pipeline.plan import Plan, WorkItem
from combo_beam.pipeline.runners.driver import drive_run
from combo_beam.pipeline.runners.errors import Failure, classify_failure
from combo_beam.pipeline.runners.preflight import check_local_environment
from combo_beam.pipeline.settings import Job
from combo_beam.pipeline.state.commit_log import CommitLog
from combo_beam.pipeline.state.run_summary import RunSummary
from combo_beam.pipeline.state.stats import RunStats
from combo_beam.pipeline.worker.resources import count_usable_cores
from combo_beam.pipeline.worker.subprocesses import ParentConnection, Supervisor, Worker, WorkerExited

MAX_ATTEMPTS = 5
WORKERS_PER_GPU = 8


class _ProgressBar(tqdm):
    """A progress bar with a thread lock. tqdm's process lock starts a process that outlives the run."""


_ProgressBar.set_lock(threading.RLock())


@dataclass(frozen=True)
class LocalRunner:
    """A `Runner` that uses worker processes on this machine. `progress` enables a progress bar."""

    progress: bool

    def prepare(self, job: Job, addresses: Sequence[str]) -> Job:
        check_local_environment(job)
        if job.worker_count:
            return job
        if job.device.startswith("cpu"):
            gpu_count = 0
        elif ":" in job.device:
            gpu_count = 1
        else:
            gpu_count = count_usable_gpus()
        worker_count = count_usable_cores()
        if gpu_count:
            worker_count = min(worker_count, gpu_count * WORKERS_PER_GPU)
        return replace(job, worker_count=worker_count)

    def run(self, job: Job, plan: Plan) -> RunSummary:
        failures: list[str] = []

        def run_work_items(work_items: list[WorkItem], earlier_stats: RunStats) -> None:
            with self._show_progress(job, plan, earlier_stats) as on_commit:
                if must_run_in_process(job, plan):
                    from combo_beam.pipeline.corpus_pipeline import run_in_process

                    run_in_process(job, work_items, on_commit)
                else:
                    failures.extend(_WorkerPool(job, work_items, on_commit).run())

        summary = drive_run(
            job, plan, lambda job, groups: CommitLog(job).check_groups(groups), run_work_items
        )
        if failures and not summary["complete"]:
            raise IncompleteError(failures[0])
        return summary

    @contextmanager
    def _show_progress(
        self, job: Job, plan: Plan, earlier_stats: RunStats
    ) -> Iterator[Callable[[RunStats], None]]:
        """Yields a function that advances the progress bar by one part."""
        counts = Counter(earlier_stats.counts)

        def on_commit(stats: RunStats) -> None:
            counts.update(stats.counts)
            progress_bar.set_postfix_str(f"{counts['words']:,} words", refresh=False)
            progress_bar.update(stats.counts["input_bytes"])

        with _ProgressBar(
            desc="Annotating",
            total=None if job.settings.limit else sum(group.size for group in plan.groups),
            initial=counts["input_bytes"],
            unit="B",
            unit_scale=True,
            smoothing=0,
            disable=not self.progress,
        ) as progress_bar:
            yield on_commit


def must_run_in_process(job: Job, plan: Plan) -> bool:
    """Returns whether `job` or `plan` uses `memory://` files, which other processes cannot access."""
    urls = (job.output.url, *job.models, *(file.location.url for file in plan.files))
    return any("memory://" in url for url in urls)


class _WorkerPool:
    """Assigns each work item to the next idle worker, and replaces workers that fail or hang."""

    def __init__(
        self, job: Job, work_items: Sequence[WorkItem], on_commit: Callable[[RunStats], None]
    ) -> None:
        self._job = job
        self._on_commit = on_commit
        self._pending_work_items = deque(work_items)
        self._supervisor = Supervisor(job.worker_timeout)
        self._assignments: dict[Worker, tuple[int, WorkItem]] = {}
        self._attempt_counts: Counter[tuple[int, int]] = Counter()
        self._failures: list[str] = []

    def run(self) -> list[str]:
        """Processes all work items, and returns an error message for each that exhausted its attempts."""
        with self._supervisor:
            for worker_index in range(self._job.worker_count):
                self._dispatch_work(worker_index, None)
            while self._assignments:
                self._handle_message(*self._supervisor.receive())
        return self._failures

    def _dispatch_work(self, worker_index: int, worker: Worker | None) -> None:
        if self._pending_work_items:
            worker = worker or self._supervisor.start_worker(
                _run_worker, replace(self._job, worker_index=worker_index)
            )
            work_item = self._pending_work_items.popleft()
            self._assignments[worker] = (worker_index, work_item)
            worker.send(work_item)
        elif worker:
            self._supervisor.stop_worker(worker)

    def _handle_message(self, worker: Worker, message: RunStats | Failure | WorkerExited | None) -> None:
        """Handles a message: `RunStats` after each commit, None after a work item, or else a failure."""
        worker_index, work_item = self._assignments[worker]
        key = (work_item.group.index, work_item.shard_index)
        if isinstance(message, RunStats):
            self._attempt_counts[key] = 0
            return self._on_commit(message)
        del self._assignments[worker]
        if message is None:
            return self._dispatch_work(worker_index, worker)

        if isinstance(message, Failure):
            if message.is_fatal:
                raise IncompleteError(message.reason)
            self._supervisor.stop_worker(worker)
        self._attempt_counts[key] += 1
        if self._attempt_counts[key] < MAX_ATTEMPTS:
            self._pending_work_items.appendleft(work_item)
        else:
            name = work_item.group.files[0].name
            self._failures.append(f"input {name} failed after {MAX_ATTEMPTS} attempts: {message.reason}")
            # A `Failure` is not caused by a record, so other work items would fail in the same way.
            if isinstance(message, Failure) or len(self._failures) > 2 * self._job.worker_count:
                raise IncompleteError(self._failures[-1])
        return self._dispatch_work(worker_index, None)


def _run_worker(parent: ParentConnection, job: Job) -> None:
    def receive_work_items() -> Iterator[WorkItem]:
        while True:
            yield parent.receive()
            parent.send(None)

    # Beam warns about missing cloud libraries, and logs each error that the parent also reports.
    logging.disable(logging.ERROR)
    try:
        gc.disable()  # Objects created by imports stay alive, so garbage collection would waste time.
        from combo_beam.pipeline.corpus_pipeline import run_in_process

        gc.freeze()
        gc.enable()
        run_in_process(job, receive_work_items(), parent.send)
    except Exception as error:
        parent.send(classify_failure(error, job.output))
