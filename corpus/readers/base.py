"""The input and output types of every reader.

A reader makes one cheap pass over a file and splits it into blocks at record boundaries. A block is a
closure, and parsing is deferred until a worker calls it. Many workers can therefore scan the same file, each
parsing only the blocks of its shard.
"""

import codecs
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any

from combo_beam.corpus.errors import UsageError, check_choice
from combo_beam.corpus.io.streams import TextStream, open_text
from combo_beam.corpus.records import ParagraphMode, Record

Block = Callable[[], Iterable[Record]]


@dataclass(frozen=True)
class ReadOptions:
    """The options that control how input files are parsed.

    Raises:
        UsageError: `paragraphs`, `quoting`, `delimiter` or `text_key` is invalid.
    """

    encoding: str = "utf-8"
    paragraphs: ParagraphMode | None = None
    """None selects the default of the format."""
    text_key: str | tuple[str, ...] = "text"
    """A tuple if a record has several texts."""
    id_key: str = "id"
    comment_keys: tuple[str, ...] = ()
    block_size: int = 200_000
    """The approximate number of characters of text in a block."""
    lang_key: str | None = None
    meta_keys: tuple[str, ...] | None = None
    """The fields to keep in `meta`. None keeps all."""
    delimiter: str | None = None
    """The cell delimiter of tables. None infers it from the header."""
    quoting: str | None = None
    """"csv" or "none". None means "csv", unless a tab-separated file contradicts that."""

    def __post_init__(self) -> None:
        check_choice("--paragraphs", [self.paragraphs] if self.paragraphs else [], ["blank", "line"])
        check_choice("--quoting", [] if self.quoting is None else [self.quoting], ["csv", "none"])
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise UsageError(
                f"--delimiter must be one character, not a quote or a line break, got {self.delimiter!r}"
            )
        keys = self.text_keys
        if not keys or len({key.casefold() for key in keys}) < len(keys):
            raise UsageError(f"--text-key must have at least one key and no duplicates, got {list(keys)}")

    @property
    def text_keys(self) -> tuple[str, ...]:
        """`text_key` as a tuple."""
        return (self.text_key,) if isinstance(self.text_key, str) else self.text_key

    @property
    def named_keys(self) -> tuple[str, ...]:
        """Every field that an option names. The text keys come last."""
        lang_keys = [self.lang_key] if self.lang_key else []
        return (*(self.meta_keys or ()), *lang_keys, *self.comment_keys, self.id_key, *self.text_keys)


@dataclass(frozen=True)
class InputSource:
    """An open input file, with its display name and its read options."""

    name: str
    file: IO[bytes]
    options: ReadOptions
    on_fields: Callable[[Mapping[str, Any]], None] | None = None
    """Receives the fields of each record as it is parsed."""

    def open_text(self, keep_line_endings: bool = False) -> AbstractContextManager[TextStream]:
        """Opens the file as decoded text. Line endings are normalized unless `keep_line_endings` is set."""
        return open_text(self.file, self.name, self.options.encoding, keep_line_endings)


Reader = Callable[[InputSource], Iterator[Block]]


def normalize_encoding(encoding: str) -> str:
    """Returns Python's canonical name for `encoding`. Raises `UsageError` if it is not a text codec."""
    try:
        "".encode(encoding)  # This also rejects codecs that are not text encodings.
    except LookupError:
        raise UsageError(f"unknown --encoding {encoding!r}") from None
    return codecs.lookup(encoding).name
