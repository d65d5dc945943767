"""Turns the inputs that users name into the list of files to read."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from combo_beam.corpus.errors import UsageError, as_usage_error
from combo_beam.corpus.io.filesystems import FileInfo, stat_file
from combo_beam.corpus.io.input_file import InputFile
from combo_beam.corpus.io.listing import expand_pattern
from combo_beam.corpus.io.locations import HTTP_SCHEMES, Location
from combo_beam.corpus.output import layout
from combo_beam.corpus.readers.base import ReadOptions
from combo_beam.corpus.readers.formats import infer_format
from combo_beam.corpus.records import PretokenizedSentence, Rejection


class Inputs(NamedTuple):
    """The result of `find_inputs`."""

    files: list[InputFile]
    """In order, and each once."""
    skipped: list[str]
    """Files of unknown format, names that start with `_`, and the output directories of other runs."""


def find_inputs(patterns: Sequence[str], format: str = "auto", output: Location | None = None) -> Inputs:
    """Lists the files that `patterns` name.

    Args:
        patterns: Files, directories, globs or URLs.
        format: The format of all files, or "auto" to go by their extensions.
        output: The output directory. It may be below an input directory, but no input may be inside it.

    Raises:
        UsageError: A pattern yields no file, or a file cannot be used.
        StorageError: A file system is unavailable.
    """
    guard = _OutputGuard(output)
    files: dict[tuple[str, str], InputFile] = {}
    skipped: dict[str, None] = {}
    for pattern in map(Location.parse, patterns):
        guard.check(pattern)
        file_count = 0
        with as_usage_error(f"cannot read input {pattern}"):
            expansion = expand_pattern(pattern, guard.is_output)
            for location, info in expansion.matches:
                file_format = infer_format(location.display_path) if format == "auto" else format
                if not file_format and expansion.is_single_file:
                    raise UsageError(f"cannot tell the format of {location} from its name; give --format")
                if not file_format:
                    expansion.skipped.append(location)
                    continue
                guard.check(location)
                info = _validate_file(location, info)
                query = location.credentials.query if location.base.scheme in HTTP_SCHEMES else ""
                files.setdefault(
                    (location.url, query), InputFile(location, "", file_format, info.size, info.version)
                )
                file_count += 1
        if not file_count and expansion.has_skipped_output:
            raise UsageError(f"input {pattern} matches only files inside the output {output}")
        if not file_count:
            hint = f"; {expansion.skipped[0]} was skipped (see --format)" if expansion.skipped else ""
            raise UsageError(f"{pattern} holds or matches no input file{hint}")
        skipped |= dict.fromkeys(location.display_path for location in expansion.skipped)
    read_paths = {file.location.display_path for file in files.values()} if skipped else set()
    return Inputs(
        _name_files(list(files.values())), [_escape_name(path) for path in skipped if path not in read_paths]
    )


def _validate_file(location: Location, info: FileInfo) -> FileInfo:
    if location.scheme in HTTP_SCHEMES and not info.version:  # An index page has only names.
        info = stat_file(location) or FileInfo("other")
    if info.kind != "file":
        raise UsageError(f"input {location} is not a regular file; a pipe or a broken link cannot be resumed")
    if location.is_local and not os.access(location.url, os.R_OK):
        raise UsageError(f"no permission to read input {location}")
    if info.is_transcoded:
        raise UsageError(
            f"input {location} has `Content-Encoding: gzip`, so its listed size is not the size read; "
            "clear that property (gcloud storage objects update --clear-content-encoding), "
            "and make the name end in .gz"
        )
    return info


def _name_files(files: list[InputFile]) -> list[InputFile]:
    """Sets each file's name. URLs that differ only in their query, which is never stored, get a number."""
    counts: dict[str, int] = {}
    for index, file in enumerate(files):
        count = counts[file.location.url] = counts.get(file.location.url, 0) + 1
        if count > 1:
            files[index] = replace(file, location=replace(file.location, url=f"{file.location.url}#{count}"))
    paths = [file.location.display_path for file in files]
    prefix = posixpath.commonprefix(paths).rpartition("/")[0] + "/"
    return [
        replace(file, name=_escape_name(path.removeprefix(prefix)))
        for file, path in zip(files, paths, strict=True)
    ]


def _escape_name(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


class _OutputGuard:
    """Recognizes the output directory under any path: through symbolic links, bind mounts or letter case."""

    def __init__(self, output: Location | None) -> None:
        self._output = output
        self._is_inside_directory = cache(self._is_inside_directory_uncached)
        self._output_id, self._written_ids = None, set()
        if output and output.is_local:
            self._output_id = _get_file_id(output.url)
            # A subdirectory may itself be a link to somewhere else.
            names = ("", layout.STATE_DIRECTORY, *layout.PART_DIRECTORIES)
            self._written_ids = {_get_file_id(output.join(name).url) for name in names} - {None}

    def is_output(self, directory: Location) -> bool:
        if self._output_id and directory.is_local:
            return _get_file_id(directory.url) == self._output_id
        return directory == self._output

    def check(self, location: Location) -> None:
        """Raises `UsageError` if a run could overwrite or delete `location`."""
        if self._output is None:
            return
        url = location.base.url
        if url == self._output.url and location.base.is_local and os.path.isfile(url):  # noqa: PTH113
            return  # The output is refused for being a file.
        is_inside = f"{url}/".startswith(self._output.url.rstrip("/") + "/")
        if not is_inside and self._written_ids and location.base.is_local:
            path = os.path.realpath(url) if os.path.islink(url) else url  # noqa: PTH114
            is_inside = _get_file_id(path) in self._written_ids or self._is_inside_directory(
                posixpath.dirname(path)
            )
        if is_inside:
            raise UsageError(f"input {location} is inside the output {self._output}; choose another --output")

    def _is_inside_directory_uncached(self, path: str) -> bool:
        path = os.path.realpath(path)
        parent = posixpath.dirname(path)
        return _get_file_id(path) in self._written_ids or (
            parent != path and self._is_inside_directory(parent)
        )


def _get_file_id(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_dev, status.st_ino


def read_treebank(patterns: Sequence[str]) -> list[PretokenizedSentence]:
    """Returns the sentences of `stream_treebank`. Raises `UsageError` if there are none."""
    if not (sentences := list(stream_treebank(patterns))):
        raise UsageError(f"no CoNLL-U or CoNLL-X sentences in {' '.join(patterns)}")
    return sentences


def stream_treebank(patterns: Sequence[str]) -> Iterator[PretokenizedSentence]:
    """Yields the sentences of CoNLL-U or CoNLL-X files. Raises `UsageError` at the first invalid one.

    A sentence's source is its file's whole path, so that files of the same name stay distinct.
    """
    for pattern in patterns:
        location = Location.parse(pattern)
        with as_usage_error(f"cannot read input {location}"):
            has_known_format = infer_format(location.display_path) or stat_file(location) == FileInfo(
                "directory"
            )
        for file in find_inputs([pattern], "auto" if has_known_format else "conllu").files:
            if file.format not in ("conllu", "conllx"):
                continue
            for record in replace(file, name=_escape_name(file.location.display_path)).iter_records(
                ReadOptions()
            ):
                if isinstance(record, Rejection):
                    raise UsageError(f"{record.source}, line {record.line}: {record.reason}")
                if isinstance(record, PretokenizedSentence):
                    yield record
