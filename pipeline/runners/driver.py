"""The driver for the runners that distribute work items themselves instead of through Beam."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from combo_beam.pipeline.plan import FileGroup, Plan, WorkItem, create_work_items
from combo_beam.pipeline.settings import Job
from combo_beam.pipeline.state.run_summary import RunSummary, finish_run
from combo_beam.pipeline.state.stats import RunStats, merge_stats


def drive_run(
    job: Job,
    plan: Plan,
    check_groups: Callable[[Job, Sequence[FileGroup]], list[RunStats]],
    run_work_items: Callable[[list[WorkItem], RunStats], None],
) -> RunSummary:
    """Creates the missing parts, and writes `run.json` and `_SUCCESS`.

    Args:
        job: The job to run.
        plan: The job's plan.
        check_groups: Returns the statistics of each group's committed parts, in order.
        run_work_items: Processes the work items. It also receives the statistics of earlier attempts.

    Returns:
        The content of `run.json`.
    """
    earlier_stats = check_groups(job, plan.groups)
    pending_groups = [
        group for group, stats in zip(plan.groups, earlier_stats, strict=True) if stats.unfinished_inputs
    ]
    final_stats = [stats for stats in earlier_stats if not stats.unfinished_inputs]
    if pending_groups:
        work_items = list(create_work_items(pending_groups, job.settings.read.block_size, job.worker_count))
        run_work_items(work_items, merge_stats(earlier_stats))
        final_stats += check_groups(replace(job, verify=False), pending_groups)
    return finish_run(job, merge_stats(final_stats))
