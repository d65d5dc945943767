"""Resumes runs that were started by release 0.4.0 or earlier, whose state records no release."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from combo_beam.corpus.io.input_file import InputFile
from combo_beam.corpus.io.storage import Storage
from combo_beam.corpus.output import layout
from combo_beam.corpus.records import is_record_start
from combo_beam.pipeline.plan import FileGroup, WorkItem
from combo_beam.pipeline.settings import Job
from combo_beam.pipeline.state.commit_log import CommitLog, CommittedParts
from combo_beam.pipeline.worker.reader import read_work_item


def read_initial_release(job: Job) -> str:
    """Returns the last release that worked on the run of `job` before markers recorded releases."""
    storage = Storage(job.output)
    if release := storage.read(layout.get_initial_release_file(job.run_id)):
        return release.decode()
    with suppress(ValueError, KeyError):
        return json.loads(storage.read(layout.RUN_SUMMARY_FILE) or b"")["combo_beam"]
    return "0.4.0 or earlier"


def is_same_version(stored: InputFile, current: InputFile) -> bool:
    """Returns whether the `current` input file is unchanged from its `stored` entry in the plan.

    Plans of old releases omit some versions, and store 0 for an unknown size.
    """
    version = stored.version.strip('"')
    if not version:
        return stored.format == current.format and (stored.size or 0) == (current.size or 0)
    is_same = version in (current.version, current.version.partition("|")[0])
    return is_same and (stored.format, stored.size) == (current.format, current.size)


def find_incompatible_groups(job: Job, groups: Sequence[FileGroup]) -> set[int]:
    """Returns the indices of the `groups` of `job` whose parts from an old release must be recreated.

    Old releases committed some network failures as corruption. They also split some files at different block
    boundaries, so resuming an unfinished file would lose or duplicate records.
    """
    group_stats = CommitLog(job).check_groups(groups)
    return {
        group.index
        for group, stats in zip(groups, group_stats, strict=True)
        if (stats.unfinished_inputs or stats.corrupt_inputs) and not _has_compatible_parts(job, group)
    }


def _has_compatible_parts(job: Job, group: FileGroup) -> bool:
    markers = {
        part_id: marker
        for part_id, marker in CommitLog(job).read_markers(group).items()
        if marker.release is None
    }
    if not markers:
        return True
    if any(marker.stats.corrupt_inputs for marker in markers.values()):
        return False
    last_part_id = max(markers)
    chunks = read_work_item(
        WorkItem(group, shard_index=0, shard_count=1), job.settings.read, CommittedParts({})
    )
    current_chunks = {
        chunk.part_id: (chunk.boundary, sum(map(is_record_start, chunk.records)))
        for chunk in takewhile(lambda chunk: chunk.part_id <= last_part_id, chunks)
    }
    return all(
        current_chunks.get(part_id) == (marker.boundary, marker.stats.counts["records"])
        for part_id, marker in markers.items()
    )
