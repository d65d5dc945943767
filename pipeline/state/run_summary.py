"""Writes `run.json` and `_SUCCESS`, which record the outcome of a run."""

import json
import time
from typing import Any

from combo_beam.corpus.io.storage import Storage
from combo_beam.corpus.output import layout
from combo_beam.pipeline.plan import PartId
from combo_beam.pipeline.settings import Job, get_release
from combo_beam.pipeline.state.commit_log import CommitLog
from combo_beam.pipeline.state.stats import COUNTER_NAMES, RunStats

RunSummary = dict[str, Any]


def finish_run(job: Job, stats: RunStats) -> RunSummary:
    """Writes `run.json`, and `_SUCCESS` if the run is complete.

    Args:
        job: The job to finish.
        stats: The merged results of `CommitLog.check_group` for every group.

    Returns:
        The content of `run.json`.

    Raises:
        RunSupersededError: The output directory was removed or overwritten.
    """
    storage = Storage(job.output)
    CommitLog(job).check_run_ownership()
    if _find_problems(job, stats):
        storage.remove(layout.SUCCESS_FILE)
    summary = write_run_summary(job, stats)
    if summary["complete"]:
        storage.put(layout.SUCCESS_FILE, b"", layout.get_run_directory(job.run_id))
    if not stats.unfinished_inputs:
        storage.remove_tree(layout.get_staging_directory(job.run_id))
    return summary


def write_run_summary(job: Job, stats: RunStats | None) -> RunSummary:
    """Writes `run.json` for `job` and returns its content. `stats` is None for a run in progress."""
    problems = ["the run has not finished"] if stats is None else _find_problems(job, stats)
    stats = stats or RunStats()
    summary = {
        "format_version": layout.FORMAT_VERSION,
        "combo_beam": get_release(),
        "complete": not problems,
        "problems": problems,
        "model": {
            "name": ",".join(job.models),
            "addresses": job.models,
            "fingerprint": job.settings.fingerprint,
        },
        "settings": {name: value for name, value in job.settings.to_options().items() if name != "model"},
        "counts": {name: stats.counts[name] for name in COUNTER_NAMES},
        "bytes": {"records": stats.counts["record_bytes"], "rejected": stats.counts["rejected_bytes"]},
        "releases": [
            {"release": release, "first_part": PartId(*first).name, "last_part": PartId(*last).name}
            for release, first, last in stats.releases
        ],
        "languages": dict(sorted(stats.languages.items())),
        "untrained_languages": sorted(set(stats.languages) - set(job.trained_languages or stats.languages)),
        "first_rejections": stats.rejections,
        "damaged_inputs": stats.corrupt_inputs,
        "skipped_files": job.skipped_files,
        "skipped_lines": {"count": stats.counts["skipped_lines"], "first": stats.skipped_lines},
        "worker_seconds": {stage: round(seconds, 3) for stage, seconds in sorted(stats.seconds.items())},
        "last_try": {
            "runner": job.runner,
            "device": job.device,
            "max_rejected": job.max_rejected,
            "lost_parts": stats.counts["lost_parts"],
            "seconds": round(time.time() - job.start_time, 3),
        },
    }
    content = json.dumps(summary, indent=2) + "\n"
    Storage(job.output).put(layout.RUN_SUMMARY_FILE, content.encode(), layout.get_run_directory(job.run_id))
    return json.loads(content)


def read_run_summary(job: Job) -> RunSummary:
    """Returns the content of `run.json` in the output directory of `job`."""
    return json.loads(Storage(job.output).read(layout.RUN_SUMMARY_FILE) or b"")


def _find_problems(job: Job, stats: RunStats) -> list[str]:
    counts = stats.counts
    problems = [f"{entry['source']}: {entry['reason']}" for entry in stats.corrupt_inputs]
    if stats.unfinished_inputs:
        problems.append(
            f"parts are missing, starting with input {stats.unfinished_inputs[0]}; "
            "run the same command again to resume"
        )
    outcomes = {name: counts[name] for name in ("annotated", "empty", "rejected")}
    if counts["records"] != sum(outcomes.values()):
        details = ", ".join(f"{name}={count}" for name, count in outcomes.items())
        problems.append(f"record count mismatch: records={counts['records']}, {details}")
    for unit, rejected_count, total_count in (
        ("records", counts["rejected"], counts["records"]),
        ("bytes", counts["rejected_bytes"], counts["record_bytes"]),
    ):
        if rejected_count > job.max_rejected * total_count:
            first_rejection = stats.rejections[0]
            problems.append(
                f"{rejected_count:,} of {total_count:,} {unit} were rejected, "
                f"more than --max-rejected allows ({100 * job.max_rejected:g}%); "
                f"the first is in {first_rejection['source']}: {first_rejection['reason']}"
            )
            break
    return problems
