"""Converts a chunk into the files of its part, and counts the outcome of every record."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

from combo_beam.corpus.io.compression import CODECS
from combo_beam.corpus.records import (
    Annotatable,
    EmptyRecord,
    RawTextRecord,
    Record,
    Rejection,
    SkippedLine,
    is_record_start,
)
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.corpus.writers.conllu import to_conllu
from combo_beam.corpus.writers.parquet import to_parquet
from combo_beam.model.annotator import Annotator
from combo_beam.pipeline.plan import PartId
from combo_beam.pipeline.settings import Job, Settings
from combo_beam.pipeline.state.commit_log import CommitLog
from combo_beam.pipeline.state.markers import PartBoundary
from combo_beam.pipeline.state.stats import MAX_LISTED_RECORDS, RunStats
from combo_beam.pipeline.worker.fault_isolation import bisect_failures, run_in_subprocess
from combo_beam.pipeline.worker.model_cache import get_cached_annotator
from combo_beam.pipeline.worker.reader import Chunk

# Dataflow fails the job after four attempts, which leaves two for the subprocess.
MAX_IN_PROCESS_ATTEMPTS = 2


@dataclass
class Part:
    """An annotated chunk that has not been serialized yet."""

    id: PartId
    boundary: PartBoundary
    sentences: SentenceBatch
    rejections: list[Rejection]
    stats: RunStats


def annotate_chunk(job: Job, chunk: Chunk, annotator: Annotator | None) -> Part:
    """Annotates a chunk, and rejects the records that cause failures.

    Args:
        job: The job that the chunk belongs to.
        chunk: The records to annotate.
        annotator: The annotator to use in this process, or None to use a subprocess, which isolates crashes
            and hangs.

    Returns:
        The part, with its sentence IDs and statistics.

    Raises:
        EnvironmentFaultError: Annotation failed for a reason other than a record.
    """
    start_time = time.perf_counter()
    records = list(chunk.records)
    annotatable_records = [record for record in records if isinstance(record, Annotatable)]

    def reject_record(record: Annotatable, reason: str) -> None:
        index = next(index for index, other in enumerate(records) if other is record)
        records[index] = Rejection(
            record.origin.source, record.line, reason, record.text, byte_count=record.byte_count
        )
        next_record = records[index + 1] if index + 1 < len(records) else None
        # If the document continues, its next record becomes its start.
        if record.starts_document and isinstance(next_record, RawTextRecord):
            next_record.starts_document = (
                next_record.starts_document
                or next_record.origin is record.origin
                or (next_record.origin.field is not None and not next_record.starts_record)
            )

    with (
        nullcontext(annotator.annotate)
        if annotator
        else run_in_subprocess(partial(_annotate_records, job), job.worker_timeout)
    ) as annotate:
        batches = (
            list(bisect_failures(annotate, annotatable_records, reject_record)) if annotatable_records else []
        )
        sentences = SentenceBatch.concatenate(batches)

    rejections = [record for record in records if isinstance(record, Rejection)]
    stats = _compute_record_stats(chunk.records, records, rejections)
    stats.counts.update(sentences=len(sentences), words=len(sentences.words), input_bytes=chunk.input_bytes)
    stats.counts["parts"] = int(len(sentences) > 0)
    stats.languages = _count_documents_by_language(records, sentences)
    stats.seconds = {"read": chunk.read_seconds, "annotate": time.perf_counter() - start_time}
    return Part(
        id=chunk.part_id,
        boundary=chunk.boundary,
        sentences=sentences.assign_sentence_ids(chunk.part_id.sentence_prefix),
        rejections=rejections,
        stats=stats,
    )


def load_job_annotator(job: Job) -> Annotator:
    """Returns this process's annotator for `job`, which is loaded at the first call."""
    return get_cached_annotator(
        model_sources=job.model_sources or job.models,
        fingerprint=job.settings.fingerprint,
        device=job.device,
        options=job.settings.annotation,
        worker_index=job.worker_index,
    )


def _annotate_records(job: Job, records: Sequence[Annotatable]) -> SentenceBatch:
    return load_job_annotator(job).annotate(records)


def _count_documents_by_language(outcomes: list[Record], sentences: SentenceBatch) -> Counter[str]:
    if "lang" not in sentences.sentence_columns.schema.names:
        return Counter()
    sources, lines, language_codes = (
        sentences.sentence_columns[name].to_pylist() for name in ("source", "line", "lang")
    )
    languages = dict(zip(zip(sources, lines, strict=True), language_codes, strict=True))
    first_records = (
        record for record in outcomes if isinstance(record, Annotatable) and record.starts_document
    )
    return Counter(languages[record.origin.source, record.line] for record in first_records)


def _compute_record_stats(
    input_records: list[Record], outcomes: list[Record], rejections: list[Rejection]
) -> RunStats:
    counts: Counter[str] = Counter()
    for record, outcome in zip(input_records, outcomes, strict=True):
        # A continuation slice of a long record counts as a record only if it is rejected.
        is_record = is_record_start(record) or outcome is not record
        counts["records"] += is_record
        counts["record_bytes"] += outcome.byte_count
        if isinstance(outcome, Annotatable):
            counts["annotated"] += is_record
            counts["documents"] += outcome.starts_document
            counts["repaired_characters"] += outcome.repair_count if isinstance(outcome, RawTextRecord) else 0
        elif isinstance(outcome, Rejection):
            counts.update(rejected=1, rejected_bytes=outcome.byte_count)
        else:
            counts["empty" if isinstance(outcome, EmptyRecord) else "skipped_lines"] += 1
    skipped_lines = [record for record in input_records if isinstance(record, SkippedLine)]
    return RunStats(
        counts=counts,
        rejections=[_summarize_rejection(rejection) for rejection in rejections[:MAX_LISTED_RECORDS]],
        corrupt_inputs=[
            _summarize_rejection(rejection) for rejection in rejections if rejection.is_corruption
        ],
        skipped_lines=[
            {"source": skipped.source, "line": skipped.line, "text": skipped.text[:200]}
            for skipped in skipped_lines[:MAX_LISTED_RECORDS]
        ],
    )


def _summarize_rejection(rejection: Rejection) -> dict[str, object]:
    return {"source": rejection.source, "line": rejection.line, "reason": rejection.reason}


def serialize_part(part: Part, settings: Settings) -> dict[str, bytes]:
    """Returns the files of `part` in the formats of `settings`, keyed by path in the output directory."""
    files = {}
    name = part.id.name
    sentences = part.sentences
    if len(sentences) and "conllu" in settings.write:
        text = to_conllu(sentences)
        content = CODECS[settings.compress].compress(text) if settings.compress else text
        files[f"conllu/{name}.conllu{settings.compression_suffix}"] = content
    if len(sentences) and "parquet" in settings.write:
        files[f"parquet/{name}.parquet"] = to_parquet(sentences, settings.fingerprint, settings.compress)
    if part.rejections:
        lines = (
            json.dumps(_summarize_rejection(rejection) | {"record": rejection.record}) + "\n"
            for rejection in part.rejections
        )
        files[f"rejected/{name}.jsonl"] = "".join(lines).encode()
    return files


def write_part(job: Job, part: Part) -> bool:
    """Serializes and commits `part` in the output of `job`. Returns whether this attempt committed it.

    Raises:
        IncompleteError: The run was superseded, or the existing marker is corrupt.
        OSError: A file cannot be written.
    """
    start_time = time.perf_counter()
    if job.legacy_release and len(job.settings.read.text_keys) == 1:
        # All parts of a run must have the same schema, and those of old releases have no `line` column.
        sentence_columns = part.sentences.sentence_columns.drop_columns("line")
        part = replace(part, sentences=replace(part.sentences, sentence_columns=sentence_columns))
    files = serialize_part(part, job.settings)
    part.stats.seconds["write"] = time.perf_counter() - start_time
    return CommitLog(job).commit_part(part.id, part.boundary, files, part.stats)
