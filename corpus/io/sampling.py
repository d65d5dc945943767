"""Reads the start of input files before a run, to check that the options fit them."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import IO, Any, cast

from combo_beam.corpus.errors import CorruptInputError, MissingColumnError, MissingKeyError, UsageError
from combo_beam.corpus.io.input_file import InputFile
from combo_beam.corpus.readers.base import InputSource, ReadOptions
from combo_beam.corpus.readers.delimited_header import read_header
from combo_beam.corpus.readers.delimited_rows import LineReader
from combo_beam.corpus.readers.fields import find_field_path
from combo_beam.corpus.readers.formats import FORMATS
from combo_beam.corpus.records import Annotatable, EmptyRecord

_MAX_SAMPLED_FILES = 200
_MAX_SAMPLED_BYTES = 50_000_000
_SAMPLE_BLOCK_SIZE = 10_000
_MAX_LISTED_KEYS = 30
_CONLLU_COMMENT_OPTIONS = ("--lang-key", "--comment-keys")


def assign_table_formats(
    files: Sequence[InputFile], options: ReadOptions, has_field_options: bool
) -> list[InputFile]:
    """Returns `files`, with the format "tsv" for each plain text file that the options show to be a table.

    Args:
        files: The input files.
        options: With several text keys, a delimiter or a quoting rule, every plain text file is a table.
        has_field_options: Whether the user named a field. A file is then a table if it has the header.

    Raises:
        UsageError: There are several text keys, and a file's format has no fields.
    """

    def assign_format(file: InputFile) -> InputFile:
        is_table = file.format == "text" and (is_always_table or _has_table_header(file, options))
        return replace(file, format="tsv") if is_table else file

    is_always_table = len(options.text_keys) > 1 or options.delimiter or options.quoting
    if is_always_table or (has_field_options and all(file.location.base.is_local for file in files)):
        files = list(map(assign_format, files))
    elif has_field_options:
        with ThreadPoolExecutor(16) as threads:
            files = list(threads.map(assign_format, files))
    if len(options.text_keys) > 1 and (
        others := [file for file in files if not FORMATS[file.format].has_fields]
    ):
        raise UsageError(
            f"--text-key can repeat only for tables and JSON Lines; "
            f"{others[0].location} is {others[0].format}"
        )
    return list(files)


def _has_table_header(file: InputFile, options: ReadOptions) -> bool:
    try:
        with (
            file.open() as stream,
            InputSource(file.name, cast(IO[bytes], stream), options).open_text(True) as text,
        ):
            header = read_header(LineReader(text), "\t", options)
    except CorruptInputError:
        return False
    if header is None:
        return False
    # Prose may also have a line that is the word "text", or has it between commas.
    is_certain = len(header.cells) > 1 and header.dialect.delimiter == "\t"
    is_prose_like = header.dialect.has_space_after_delimiter or header.names == ["text"]
    return is_certain or not (header.titles or is_prose_like)


def check_keys(
    files: Sequence[InputFile], options: ReadOptions, optional_keys: Mapping[str, Sequence[str]]
) -> None:
    """Checks that some sampled record has each key. Reading stops as soon as all keys have occurred.

    Args:
        files: The input files.
        options: Its text keys are checked.
        optional_keys: The other keys that the user named, by command-line option.

    Raises:
        MissingKeyError: No sampled record has a key. Unreadable records are left for the run to report.
    """
    sample = _KeySample({"--text-key": options.text_keys, **optional_keys})
    if options.text_keys == ("text",) and not all(FORMATS[file.format].has_fields for file in files):
        sample.missing.remove(("--text-key", "text"))
    sampled_files = _choose_files(files)
    options = replace(options, block_size=_SAMPLE_BLOCK_SIZE)
    for index, file in enumerate(sampled_files):
        if sample.missing:
            sample.read(
                file, options, (_MAX_SAMPLED_BYTES - sample.byte_count) // (len(sampled_files) - index)
            )
    if not sample.missing or not (sample.record_count or sample.header_error):
        return
    option, key = sample.missing[0]
    if option == "--text-key" and sample.header_error:
        raise MissingKeyError(sample.header_error, option)
    raise MissingKeyError(
        f"{option} is {key!r}, but none of {sample.record_count:,} sampled record(s) has that key; "
        f"their keys are: {', '.join(sample.keys) or 'none'}",
        option,
    )


def _choose_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Returns evenly spaced files of each format."""
    by_format: dict[str, list[InputFile]] = {}
    for file in files:
        by_format.setdefault(file.format, []).append(file)
    count = max(_MAX_SAMPLED_FILES // len(by_format), 1)
    return [
        file for group in by_format.values() for file in [*group[: -1 : len(group) // count + 1], group[-1]]
    ]


class _KeySample:
    def __init__(self, keys_by_option: Mapping[str, Sequence[str]]) -> None:
        self.missing = [(option, key) for option, keys in keys_by_option.items() for key in keys]
        self.keys: dict[str, None] = {}
        self.record_count = self.byte_count = 0
        self.header_error: str | None = None

    def read(self, file: InputFile, options: ReadOptions, max_bytes: int) -> None:
        is_conllu = file.format.startswith("conll")
        has_fields = FORMATS[file.format].has_fields or is_conllu or file.format == "wet"
        stop = self.byte_count + max_bytes if has_fields else 0
        with file.open() as stream:
            source = InputSource(
                file.name, cast(IO[bytes], stream), options, lambda fields: self._add(fields, is_conllu)
            )
            try:
                for block in FORMATS[file.format].read(source):
                    for record in block():
                        self.byte_count += record.byte_count + 100
                        if not has_fields and isinstance(record, Annotatable | EmptyRecord):
                            self.record_count += 1
                    if not self.missing or self.byte_count >= stop:
                        return
            except MissingColumnError as error:
                self.header_error = self.header_error or f"{file.name}: {error}"
            except CorruptInputError:
                return

    def _add(self, fields: Mapping[str, Any], is_conllu: bool) -> None:
        self.record_count += 1
        if len(self.keys) < _MAX_LISTED_KEYS:
            self.keys |= dict.fromkeys(list(_iter_keys(fields))[:_MAX_LISTED_KEYS])
        self.missing = [
            (option, key)
            for option, key in self.missing
            if (is_conllu and option not in _CONLLU_COMMENT_OPTIONS)
            or not find_field_path(fields, key, ignore_case=option not in ("--text-key", "--id-key"))
        ]


def _iter_keys(fields: Mapping[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, Mapping) and value:
            yield from (f"{name}.{inner}"[:60] for inner in value)
        else:
            yield name[:60]
