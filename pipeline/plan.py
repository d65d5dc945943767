"""Partitions the inputs into file groups and work items.

A file group is one large file or several consecutive small files. Its reader splits it into blocks. A block
becomes one chunk, or several if it contains a very large record, and each chunk becomes one output part. This
partition depends only on the inputs and the settings.

A work item is a shard of a group's blocks. The shard count depends on the worker count, and does not affect
the output.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from combo_beam.corpus.arrays import ceil_div
from combo_beam.corpus.io.input_file import InputFile
from combo_beam.corpus.readers.base import ReadOptions
from combo_beam.corpus.records import Annotatable, Record, Rejection, SkippedLine
from combo_beam.pipeline.settings import Settings

# Small parts balance the load on a small corpus. Large parts limit the file count of a large corpus.
LARGE_CORPUS_CHARACTERS = 500_000_000
LARGE_BLOCK_SIZE = 900_000
_MIN_SLOW_MODEL_BLOCK_SIZE = 15_000
_SLOW_MODEL_PART_COUNT = 200
_FILE_OVERHEAD_CHARACTERS = 100
_WORK_ITEMS_PER_WORKER = 32
_MAX_WORK_ITEM_CHARACTERS = 200_000_000


@dataclass(frozen=True)
class FileGroup:
    """One large input file, or several consecutive small ones."""

    index: int
    files: tuple[InputFile, ...]
    is_packed: bool
    """Whether the files are smaller than a block, and are read together as one block."""
    stop_line: int | None = None
    """The line number, in the last file, of the first record beyond `--limit`."""

    @property
    def size(self) -> int:
        """The total file size in bytes. A file of unknown size counts as 0."""
        return sum(file.size or 0 for file in self.files)


class WorkItem(NamedTuple):
    """The blocks of `group` whose index is `shard_index` modulo `shard_count`."""

    group: FileGroup
    shard_index: int
    shard_count: int

    @property
    def text_size(self) -> int:
        """The estimated number of characters in this shard."""
        return sum(file.text_size for file in self.group.files) // self.shard_count


class PartId(NamedTuple):
    """The position of a part in the output. Part IDs sort in input order."""

    group_index: int
    block_index: int
    chunk_index: int

    @property
    def name(self) -> str:
        return f"part-{self.group_index:07}-{self.block_index:07}-{self.chunk_index:04}"

    @property
    def sentence_prefix(self) -> str:
        return f"{self.group_index}.{self.block_index}.{self.chunk_index}-"


@dataclass(frozen=True)
class Plan:
    """The file groups of a run in input order, and the settings that determined them."""

    settings: Settings
    groups: Sequence[FileGroup]

    @property
    def files(self) -> list[InputFile]:
        return [file for group in self.groups for file in group.files]


def choose_part_size(files: Sequence[InputFile], has_limit: bool, is_slow_model: bool) -> int:
    """Returns the default part size, in characters.

    Args:
        files: The input files.
        has_limit: Whether `--limit` is set. The amount of text is then unknown, and is assumed to be small.
        is_slow_model: Whether the model is slow enough that a small corpus needs smaller parts to balance the
            load.
    """
    text_size = 0 if has_limit else sum(file.text_size for file in files)
    if text_size >= LARGE_CORPUS_CHARACTERS:
        return LARGE_BLOCK_SIZE
    if is_slow_model:
        return min(
            max(text_size // _SLOW_MODEL_PART_COUNT, _MIN_SLOW_MODEL_BLOCK_SIZE), ReadOptions.block_size
        )
    return ReadOptions.block_size


def make_plan(files: Sequence[InputFile], settings: Settings) -> Plan:
    """Returns the plan for `files`, which must not be empty, using the block size and limit in `settings`."""
    stop_line = None
    if settings.limit is not None:
        files, stop_line = _apply_document_limit(files, settings)
    block_size = settings.read.block_size
    groups = [
        FileGroup(index=index, files=tuple(group_files), is_packed=group_files[0].text_size < block_size)
        for index, group_files in enumerate(_group_files(files, block_size))
    ]
    groups[-1] = replace(groups[-1], stop_line=stop_line)
    return Plan(settings, groups)


def _group_files(files: Sequence[InputFile], block_size: int) -> Iterator[list[InputFile]]:
    group_files: list[InputFile] = []
    group_size = 0
    for file in files:
        file_size = file.text_size + _FILE_OVERHEAD_CHARACTERS
        is_full = group_size + file_size > block_size and group_size > block_size // 2
        if group_files and (file.text_size >= block_size or is_full):
            yield group_files
            group_files = []
            group_size = 0
        group_files.append(file)
        group_size += file_size
    yield group_files


def _apply_document_limit(
    files: Sequence[InputFile], settings: Settings
) -> tuple[Sequence[InputFile], int | None]:
    """Returns the files that contain the first `settings.limit` documents, and the last file's stop line."""
    document_count = 0
    for index, file in enumerate(files):
        if file.format == "text":
            document_count += 1
        else:
            for record in file.iter_records(settings.read):
                document_count += _starts_document(record, file.format)
                if document_count > (settings.limit or 0):
                    return files[: index + 1], record.line
        if document_count == settings.limit:
            return files[: index + 1], None
    return files, None


def _starts_document(record: Record, format: str) -> bool:
    if isinstance(record, Rejection):
        return not (record.is_corruption or format.startswith("conll"))
    return record.starts_document if isinstance(record, Annotatable) else not isinstance(record, SkippedLine)


def create_work_items(groups: Sequence[FileGroup], block_size: int, worker_count: int) -> Iterator[WorkItem]:
    """Splits file groups into shards.

    Every shard scans its whole file. The shard count is therefore capped at the file's `max_scan_count`,
    rounded up to a multiple of `worker_count` to balance the load.

    Args:
        groups: The groups to split. A packed group always has one shard.
        block_size: The block size in characters, which is the minimum target size of a work item.
        worker_count: The number of workers, at least 1.

    Yields:
        The work items, ordered by group and shard index.
    """
    total_size = sum(file.text_size for group in groups for file in group.files)
    balanced_size = total_size // (worker_count * _WORK_ITEMS_PER_WORKER)
    work_item_size = max(min(balanced_size, _MAX_WORK_ITEM_CHARACTERS), block_size)
    for group in groups:
        file = group.files[0]
        max_shard_count = ceil_div(file.max_scan_count, worker_count) * worker_count
        shard_count = 1 if group.is_packed else min(ceil_div(file.text_size, work_item_size), max_shard_count)
        yield from (WorkItem(group, shard_index, shard_count) for shard_index in range(shard_count))
