"""Commits each part exactly once, although attempts may repeat, overlap and produce different bytes.

An attempt stages its files under unique names. It then commits by creating the part's marker, which succeeds
only if the marker does not exist. Any process may then publish the committed files by moving them to their
final names.
"""

import json
import uuid
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from combo_beam.corpus.errors import IncompleteError, RunSupersededError
from combo_beam.corpus.io.storage import Storage
from combo_beam.corpus.output import layout
from combo_beam.pipeline.plan import FileGroup, PartId
from combo_beam.pipeline.settings import Job
from combo_beam.pipeline.state.markers import CommitMarker, PartBoundary
from combo_beam.pipeline.state.stats import ReleaseRange, RunStats, merge_stats


class CommittedParts(NamedTuple):
    """The parts of one file group that have a commit marker."""

    boundaries: dict[tuple[int, int], str]
    """The `PartBoundary` of each part, keyed by block index and chunk index."""

    def get_block_boundary(self, block_index: int) -> str | None:
        """Returns the boundary of the last part of block `block_index`, or None if any part is missing."""
        chunk_index = 0
        while (boundary := self.boundaries.get((block_index, chunk_index))) == "piece":
            chunk_index += 1
        return boundary

    @property
    def is_complete(self) -> bool:
        """Whether every part of the group is committed."""
        block_index = 0
        while (boundary := self.get_block_boundary(block_index)) == "block":
            block_index += 1
        return boundary == "group"


class CommitLog:
    """The commit markers and staged files in the output directory of `job`."""

    def __init__(self, job: Job) -> None:
        self._storage = Storage(job.output)
        self._run_id = job.run_id
        self._verify = job.verify
        self._legacy_release = job.legacy_release
        self._staging_directory = layout.get_staging_directory(job.run_id)

    def list_committed_parts(self, group_index: int) -> CommittedParts:
        """Returns the committed parts of group `group_index`, from the marker names alone."""
        names = self._storage.list_names(layout.get_marker_directory(self._run_id, group_index))
        split_names = (name.split("-") for name in names)
        return CommittedParts(
            {(int(fields[0]), int(fields[1])): fields[2] for fields in split_names if fields[0].isdecimal()}
        )

    def record_attempt_start(self, part_id: PartId) -> int:
        """Writes a start marker for `part_id`, and returns the number of earlier unfinished attempts."""
        directory = f"{self._staging_directory}/{part_id.name}"
        unfinished_count = sum(name.startswith("begun-") for name in self._storage.list_names(directory))
        with suppress(FileNotFoundError):  # Another attempt has committed and deleted the directory.
            self._storage.write(f"{directory}/begun-{uuid.uuid4().hex}", b"")
        return unfinished_count

    def commit_part(
        self, part_id: PartId, boundary: PartBoundary, files: Mapping[str, bytes], stats: RunStats
    ) -> bool:
        """Commits a part unless another attempt has done so, and publishes the committed files.

        Args:
            part_id: The part to commit.
            boundary: The boundary at which the part ends.
            files: The content of each file, keyed by its final path in the output directory.
            stats: The statistics to store in the marker.

        Returns:
            Whether this attempt created the marker.

        Raises:
            RunSupersededError: The output directory was removed or overwritten.
            IncompleteError: The existing marker is corrupt. It is deleted, so that a retry can succeed.
            OSError: A file cannot be written.
        """
        attempt_id = uuid.uuid4().hex
        marker_path = self._get_marker_path(part_id, boundary)
        content = CommitMarker.create(boundary, attempt_id, files, stats).serialize()
        try:
            for path, data in files.items():
                self._storage.write(self._get_staged_path(part_id, attempt_id, path), data)
            # This follows staging, so that a later overwrite deletes the files before they are published.
            self.check_run_ownership()
            committed_content: bytes | None = self._storage.create(
                marker_path, content, f"{self._staging_directory}/{part_id.name}"
            )
        except FileNotFoundError:
            self.check_run_ownership()
            if (committed_content := self._storage.read(marker_path)) is None:
                raise
        except OSError:
            # Deleting the staged files frees space on a full disk.
            if self._storage.read(marker_path) is None and self._storage.is_local:
                for path in files:
                    self._storage.remove(self._get_staged_path(part_id, attempt_id, path))
            raise
        if (marker := CommitMarker.parse(boundary, committed_content)) is None:
            self._storage.remove(marker_path)
            raise IncompleteError(f"the commit marker of {part_id.name} is corrupt")
        self._publish_files(part_id, marker)
        self._storage.remove_tree(f"{self._staging_directory}/{part_id.name}")
        return marker.attempt == attempt_id

    def check_group(self, group: FileGroup) -> RunStats:
        """Publishes the committed parts of `group`, and deletes any whose files are missing or corrupt.

        Returns:
            The merged statistics of the intact parts. `unfinished_inputs` is set if the group is incomplete,
            and `counts["lost_parts"]` is the number of deleted parts.
        """
        boundaries = self.list_committed_parts(group.index).boundaries
        with ThreadPoolExecutor(1 if self._storage.is_local else 16) as executor:
            part_stats = list(
                executor.map(
                    lambda key: self._check_part(PartId(group.index, *key), boundaries[key]), boundaries
                )
            )
        stats = merge_stats(filter(None, part_stats))
        lost_count = part_stats.count(None)
        if lost_count:
            stats.counts["lost_parts"] = lost_count
        if lost_count or not CommittedParts(boundaries).is_complete:
            stats.unfinished_inputs = [group.files[0].name]
        return stats

    def check_groups(self, groups: Iterable[FileGroup]) -> list[RunStats]:
        """Returns the result of `check_group` for each of `groups`, in order."""
        with ThreadPoolExecutor(1 if self._storage.is_local else 8) as executor:
            return list(executor.map(self.check_group, groups))

    def read_markers(self, group: FileGroup) -> dict[PartId, CommitMarker]:
        """Returns the markers of `group`, omitting corrupt ones."""
        boundaries = {
            PartId(group.index, *key): boundary
            for key, boundary in self.list_committed_parts(group.index).boundaries.items()
        }
        return {
            part_id: marker
            for part_id, boundary in boundaries.items()
            if (marker := self._read_marker(part_id, boundary))
        }

    def check_run_ownership(self) -> None:
        """Checks that the output directory still belongs to this run.

        Raises:
            RunSupersededError: The directory was removed or overwritten. This run's state is deleted.
        """
        header = self._storage.read(layout.SETTINGS_FILE)
        if header is None or json.loads(header)["run_id"] != self._run_id:
            self._storage.remove_tree(layout.get_run_directory(self._run_id))
            raise RunSupersededError("the output directory was removed, or overwritten by another run")

    def _read_marker(self, part_id: PartId, boundary: str) -> CommitMarker | None:
        return CommitMarker.parse(boundary, self._storage.read(self._get_marker_path(part_id, boundary)))

    def _check_part(self, part_id: PartId, boundary: str) -> RunStats | None:
        """Returns the part's statistics, or deletes it and returns None if it is not intact."""
        if (marker := self._read_marker(part_id, boundary)) and self._is_intact(part_id, marker):
            release = marker.release or self._legacy_release or "unknown"
            return replace(
                marker.stats, releases=[ReleaseRange(release, first_part=part_id, last_part=part_id)]
            )
        for name in (
            layout.SUCCESS_FILE,
            *(marker.sizes if marker else ()),
            self._get_marker_path(part_id, boundary),
        ):
            self._storage.remove(name)
        return None

    def _is_intact(self, part_id: PartId, marker: CommitMarker) -> bool:
        if not marker.has_expected_sizes(self._storage):
            self._publish_files(part_id, marker)
            if not marker.has_expected_sizes(self._storage):
                return False
        return not self._verify or marker.has_expected_content(self._storage)

    def _publish_files(self, part_id: PartId, marker: CommitMarker) -> None:
        for path in marker.sizes:
            with suppress(FileNotFoundError):  # Another attempt has already moved the file.
                self._storage.move(self._get_staged_path(part_id, marker.attempt, path), path)

    def _get_marker_path(self, part_id: PartId, boundary: str) -> str:
        directory = layout.get_marker_directory(self._run_id, part_id.group_index)
        return f"{directory}/{part_id.block_index:07}-{part_id.chunk_index:04}-{boundary}"

    def _get_staged_path(self, part_id: PartId, attempt_id: str, path: str) -> str:
        return f"{self._staging_directory}/{part_id.name}/{attempt_id}-{path.partition('/')[0]}"
