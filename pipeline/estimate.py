"""Estimates the time and output size of a run from a sample, without writing anything."""

import time
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice

from combo_beam.corpus.records import Annotatable, Record
from combo_beam.pipeline.plan import FileGroup, Plan, WorkItem, create_work_items
from combo_beam.pipeline.settings import Job
from combo_beam.pipeline.state.commit_log import CommittedParts
from combo_beam.pipeline.worker.fault_isolation import make_probe_record
from combo_beam.pipeline.worker.processor import annotate_chunk, load_job_annotator, serialize_part
from combo_beam.pipeline.worker.reader import Chunk, iter_group_blocks, read_work_item

_SAMPLED_GROUP_COUNT = 3
_MAX_SCANNED_BLOCKS = 30


@dataclass(frozen=True)
class RunEstimate:
    """The result of a dry run.

    `word_count`, `rejected_fraction`, `seconds` (wall-clock time) and `output_bytes` are extrapolated from
    the sample. The other fields are exact.
    """

    file_count: int
    input_bytes: int
    work_item_count: int
    worker_count: int
    sampled_word_count: int
    word_count: int
    rejected_fraction: float
    seconds: float
    output_bytes: int

    def to_json(self) -> dict[str, float]:
        """Returns the result of a dry run. Its keys are part of the public API."""
        return {
            "files": self.file_count,
            "input_bytes": self.input_bytes,
            "units": self.work_item_count,
            "workers": self.worker_count,
            "sampled_words": self.sampled_word_count,
            "words": self.word_count,
            "rejected_share": self.rejected_fraction,
            "seconds": self.seconds,
            "output_bytes": self.output_bytes,
        }


def estimate_run(job: Job, plan: Plan) -> RunEstimate:
    """Annotates the first chunk of a few evenly spaced file groups, and extrapolates by text size.

    Args:
        job: The job, with its `worker_count` already chosen by the runner.
        plan: The plan to sample.

    Returns:
        The estimate for all of `plan`.
    """
    weights = [sum(file.text_size + 1 for file in group.files) for group in plan.groups]
    sampled_groups = _sample_groups(plan.groups, weights)
    sampled_weight = sum(weights[group.index] for group in sampled_groups)
    totals: Counter[str] = Counter()
    sampled_word_count = 0
    annotator = load_job_annotator(job)
    for sample_index, group in enumerate(sampled_groups):
        work_item = WorkItem(group, shard_index=0, shard_count=1)
        chunk = next(read_work_item(work_item, job.settings.read, CommittedParts({})))
        if sample_index == 0:  # The first call initializes the model's stages, so it is not timed.
            probes = [
                make_probe_record(record) for record in chunk.records if isinstance(record, Annotatable)
            ][:1]
            annotate_chunk(job, replace(chunk, records=[*probes]), annotator)
        start_time = time.perf_counter()
        part = annotate_chunk(job, chunk, annotator)
        output_bytes = sum(map(len, serialize_part(part, job.settings).values()))
        measurements = {
            "milliseconds": 1000 * (time.perf_counter() - start_time + chunk.read_seconds),
            "bytes": output_bytes,
            **part.stats.counts,
        }
        sampled_word_count += part.stats.counts["words"]
        scale = _estimate_size_ratio(group, chunk, job) * sum(weights) / sampled_weight
        totals.update({name: round(value * scale) for name, value in measurements.items()})
    work_items = create_work_items(plan.groups, job.settings.read.block_size, job.worker_count)
    work_item_count = sum(1 for _ in work_items)
    worker_count = min(job.worker_count, work_item_count)
    return RunEstimate(
        file_count=len(plan.files),
        input_bytes=sum(group.size for group in plan.groups),
        work_item_count=work_item_count,
        worker_count=worker_count,
        sampled_word_count=sampled_word_count,
        word_count=totals["words"],
        rejected_fraction=totals["rejected"] / max(totals["records"], 1),
        seconds=totals["milliseconds"] / 1000 / worker_count,
        output_bytes=totals["bytes"],
    )


def _sample_groups(groups: Sequence[FileGroup], weights: list[int]) -> list[FileGroup]:
    """Returns the distinct groups at evenly spaced quantiles of the cumulative weight."""
    cumulative_weights = list(accumulate(weights))
    quantiles = (
        cumulative_weights[-1] * (2 * rank + 1) / (2 * _SAMPLED_GROUP_COUNT)
        for rank in range(_SAMPLED_GROUP_COUNT)
    )
    indices = {bisect(cumulative_weights, quantile) for quantile in quantiles}
    return [groups[index] for index in sorted(indices)]


def _estimate_size_ratio(group: FileGroup, chunk: Chunk, job: Job) -> float:
    """Returns the text size of `group` divided by that of its first `chunk`."""
    blocks = iter_group_blocks(group, job.settings.read)
    text_size = input_bytes = 0
    for block, block_bytes in islice(blocks, _MAX_SCANNED_BLOCKS):
        text_size += _count_characters(block())
        input_bytes += block_bytes
    unread_size = 0 if next(blocks, None) is None else text_size * (group.size / max(input_bytes, 1) - 1)
    return (text_size + unread_size) / max(_count_characters(chunk.records), 1)


def _count_characters(records: Iterable[Record]) -> int:
    return sum(len(record.text) if isinstance(record, Annotatable) else 1 for record in records)
