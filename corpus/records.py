"""The record types that readers yield, and their size limits."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from combo_beam.corpus.batching import batch_by_weight
from combo_beam.corpus.unicode import count_bytes

MAX_RECORD_BYTES = 100_000_000
MAX_JSON_DEPTH = 200
MAX_SENTENCE_WORDS = 2_000
MAX_SENTENCE_CHARACTERS = 2_000_000
EXCERPT_CHARACTERS = 1_000

RECORD_TOO_LARGE = f"larger than the limit of {MAX_RECORD_BYTES // 1_000_000} MB for a record"
TRUNCATED = "unexpected end of file"
SENTENCE_TOO_LONG = (
    f"longer than the limit for a pre-split sentence "
    f"({MAX_SENTENCE_WORDS:,} words or {MAX_SENTENCE_CHARACTERS:,} characters)"
)

ParagraphMode = Literal["blank", "line"]


@dataclass(slots=True)
class Origin:
    """The document that some text belongs to."""

    source: str
    doc_id: str
    meta: str = "{}"
    comments: str = ""
    """Additional CoNLL-U comment lines for the document's first sentence."""
    field: str | None = None
    """The text key, if the record has several texts."""
    language_tag: str | None = None
    """The value of the record's `--lang-key` field."""
    record_texts: tuple[str, ...] = ()
    """All texts of the record, for language detection. Empty if the record has no fields."""


@dataclass(slots=True)
class RawTextRecord:
    """Unsegmented text: a whole record, or a slice of a long one."""

    origin: Origin
    line: int
    text: str
    paragraph_mode: ParagraphMode | Literal["sentence"] = "blank"
    offset: int = 0
    """The number of code points of the document before `text`."""
    starts_document: bool = True
    starts_record: bool = True
    starts_paragraph: bool = True
    ends_paragraph: bool = True
    repair_count: int = 0
    """The number of lone surrogates that were replaced with U+FFFD."""
    byte_count: int = 0
    """The uncompressed input size of this text, including its fraction of the record's other fields."""


@dataclass(slots=True)
class PretokenizedSentence:
    """A sentence that is already split into words in the input."""

    origin: Origin
    line: int
    text: str
    columns: Sequence[Sequence[str]]
    """The columns FORM to MISC, each with one entry per word."""
    starts: Sequence[int]
    """The offset in `text` of each word's token, or -1 if the token does not occur there."""
    ends: Sequence[int]
    starts_document: bool = True
    comments: str = ""
    sent_id: str | None = None
    has_text_comment: bool = False
    multiword_forms: dict[int, str] = field(default_factory=dict)
    """The form of the enclosing multiword token, by word index."""
    range_lines: dict[int, str] = field(default_factory=dict)
    """Multiword token lines, by the index of their first word."""
    empty_nodes: dict[int, str] = field(default_factory=dict)
    """Empty node lines, by the number of words before them."""
    byte_count: int = 0


@dataclass(slots=True)
class EmptyRecord:
    """A record that contains only whitespace."""

    line: int
    byte_count: int = 0


@dataclass(slots=True)
class SkippedLine:
    """A line of a table that is not a record: a title above the header, or a repeated header."""

    source: str
    line: int
    """The number of the next record."""
    text: str
    byte_count: int = 0


@dataclass(slots=True)
class Rejection:
    """A record that cannot be annotated, with its location and the reason."""

    source: str
    line: int
    reason: str
    record: str = ""
    is_corruption: bool = False
    """Whether the file is unreadable from here on, so that an unknown number of records is missing."""
    byte_count: int = 0
    """Defaults to the size of `record` before it is truncated to an excerpt."""

    def __post_init__(self) -> None:
        self.byte_count = self.byte_count or count_bytes(self.record)
        self.record = self.record[:EXCERPT_CHARACTERS].encode("utf-8", "replace").decode()


Annotatable = RawTextRecord | PretokenizedSentence
Record = Annotatable | EmptyRecord | SkippedLine | Rejection


_RECORD_OVERHEAD = 8


def is_record_start(item: Record) -> bool:
    """Returns False if `item` is a skipped line or a text that continues its record, and True otherwise."""
    return item.starts_record if isinstance(item, RawTextRecord) else not isinstance(item, SkippedLine)


def iter_record_chunks[AnyRecord: Record](
    records: Iterable[AnyRecord], size: int
) -> Iterator[list[AnyRecord]]:
    """Yields consecutive chunks of `records`. A chunk ends once it has about `size` characters of text."""
    return batch_by_weight(records, _get_weight, size)


def _get_weight(record: Record) -> float:
    if isinstance(record, Annotatable):
        return _RECORD_OVERHEAD + len(record.text) + len(record.origin.meta) / 20
    return _RECORD_OVERHEAD
