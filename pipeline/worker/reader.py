"""Streams a work item as chunks, each of which becomes one output part."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from combo_beam.corpus.heartbeat import send_heartbeat
from combo_beam.corpus.readers.base import Block, ReadOptions
from combo_beam.corpus.records import RawTextRecord, Record, iter_record_chunks
from combo_beam.corpus.text_splitting import TEXT_SLICE_SIZE, split_text_record
from combo_beam.pipeline.plan import FileGroup, PartId, WorkItem
from combo_beam.pipeline.state.commit_log import CommittedParts
from combo_beam.pipeline.state.markers import PartBoundary


@dataclass
class Chunk:
    """The records that become one part, with the input bytes and the time that reading them took."""

    part_id: PartId
    boundary: PartBoundary
    records: list[Record]
    input_bytes: int
    read_seconds: float


def read_work_item(
    work_item: WorkItem, options: ReadOptions, committed_parts: CommittedParts
) -> Iterator[Chunk]:
    """Reads the uncommitted chunks of a work item.

    Args:
        work_item: The shard to read.
        options: The reader options.
        committed_parts: The group's committed parts, which are skipped.

    Yields:
        The chunks, in order. A group without records has one empty chunk, so that it can be marked complete.
    """
    if committed_parts.is_complete:
        return
    start_time = time.perf_counter()
    empty_block: tuple[Block, int] = (list, 0)
    blocks = _flag_last_item(iter_group_blocks(work_item.group, options), empty_block)
    for block_index, ((block, input_bytes), is_last_block) in enumerate(blocks):
        send_heartbeat()
        is_in_shard = block_index % work_item.shard_count == work_item.shard_index
        if not is_in_shard or committed_parts.get_block_boundary(block_index):
            continue
        chunks = _flag_last_item(_split_block(block, options.block_size), [])
        for chunk_index, (records, is_last_chunk) in enumerate(chunks):
            if (block_index, chunk_index) in committed_parts.boundaries:
                continue
            boundary: PartBoundary = "piece"
            if is_last_chunk:
                boundary = "group" if is_last_block else "block"
            yield Chunk(
                part_id=PartId(work_item.group.index, block_index, chunk_index),
                boundary=boundary,
                records=records,
                input_bytes=input_bytes if is_last_chunk else 0,
                read_seconds=time.perf_counter() - start_time,
            )
            start_time = time.perf_counter()


def iter_group_blocks(group: FileGroup, options: ReadOptions) -> Iterator[tuple[Block, int]]:
    """Yields each block of `group`, read with `options`, and its approximate size in input bytes."""
    if group.is_packed:
        yield partial(_iter_packed_records, group, options), group.size
        return
    for block, input_bytes in group.files[0].iter_blocks(options):
        if group.stop_line is None:
            yield block, input_bytes
            continue
        records = list(block())
        selected_records = list(_take_before_line(records, group.stop_line))
        yield selected_records.copy, input_bytes
        if len(selected_records) < len(records):
            return


def _iter_packed_records(group: FileGroup, options: ReadOptions) -> Iterator[Record]:
    for file in group.files:
        stop_line = group.stop_line if file is group.files[-1] else None
        yield from _take_before_line(file.iter_records(options), stop_line)


def _take_before_line(records: Iterable[Record], stop_line: int | None) -> Iterable[Record]:
    return records if stop_line is None else takewhile(lambda record: record.line < stop_line, records)


def _split_block(block: Block, block_size: int) -> Iterator[list[Record]]:
    """Yields the records of each chunk. There is one, unless the block far exceeds `block_size`."""
    slices = (
        record_slice
        for record in block()
        for record_slice in (split_text_record(record) if isinstance(record, RawTextRecord) else [record])
    )
    return iter_record_chunks(slices, block_size + TEXT_SLICE_SIZE)


def _flag_last_item[Item](items: Iterable[Item], default: Item) -> Iterator[tuple[Item, bool]]:
    """Yields each item and whether it is the last. If `items` is empty, `default` is the only item."""
    iterator = iter(items)
    current_item = next(iterator, default)
    for next_item in iterator:
        yield current_item, False
        current_item = next_item
    yield current_item, True
