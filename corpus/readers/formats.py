"""The registry of input formats."""

from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from combo_beam.corpus.io.compression import split_codec
from combo_beam.corpus.readers.base import Reader
from combo_beam.corpus.readers.conllu import CHARACTERS_PER_TEXT_CHARACTER, read_conllu
from combo_beam.corpus.readers.delimited import read_table
from combo_beam.corpus.readers.jsonl import parse_json_line
from combo_beam.corpus.readers.lines import parse_sentence_line, parse_token_line, read_by_line
from combo_beam.corpus.readers.parquet import read_parquet
from combo_beam.corpus.readers.text import read_text
from combo_beam.corpus.readers.wet import read_wet


@dataclass(frozen=True)
class Format:
    """An input format: its reader, its file extensions and its cost estimates."""

    read: Reader
    extensions: tuple[str, ...] = ()
    text_per_byte: float = 1.0
    """The approximate number of characters of text per byte of the file."""
    max_scan_count: int = 32
    """The number of scans of a file that together cost about 2% of annotating it."""
    has_fields: bool = False


FORMATS = {
    "text": Format(read_text, (".txt", ".text")),
    "lines": Format(partial(read_by_line, parse_sentence_line)),
    "tokens": Format(partial(read_by_line, parse_token_line)),
    "jsonl": Format(partial(read_by_line, parse_json_line), (".jsonl", ".ndjson", ".json"), has_fields=True),
    "parquet": Format(
        read_parquet, (".parquet", ".pq"), text_per_byte=2.0, max_scan_count=8, has_fields=True
    ),
    "csv": Format(partial(read_table, ","), (".csv",), max_scan_count=8, has_fields=True),
    "tsv": Format(partial(read_table, "\t"), (".tsv", ".tab"), max_scan_count=8, has_fields=True),
    "conllu": Format(
        read_conllu,
        (".conllu", ".conllup"),
        text_per_byte=1 / CHARACTERS_PER_TEXT_CHARACTER,
        max_scan_count=4,
    ),
    "conllx": Format(
        partial(read_conllu, conllx=True),
        (".conllx", ".conll"),
        text_per_byte=1 / CHARACTERS_PER_TEXT_CHARACTER,
        max_scan_count=4,
    ),
    "wet": Format(read_wet, (".wet",), max_scan_count=4),
}


def infer_format(path: str) -> str | None:
    """Returns the name of the format for the extension of `path`, or None. A codec suffix is ignored."""
    extension = PurePosixPath(split_codec(path)[0]).suffix
    return next(
        (name for name, input_format in FORMATS.items() if extension in input_format.extensions), None
    )
