"""Expands a directory or a glob to files. Unlike fsspec's `find` and `glob`, it never ignores an error."""

import glob
import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.io.filesystems import (
    OBJECT_STORE_SCHEMES,
    FileInfo,
    call_filesystem,
    parse_info,
    stat_file,
    stat_local_file,
)
from combo_beam.corpus.io.locations import HTTP_SCHEMES, Location
from combo_beam.corpus.output import layout

_FLAT_LISTING_SCHEMES = (*OBJECT_STORE_SCHEMES, "hf")
_TABLE_FORMAT_MARKERS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_UNLISTED_NAMES = (layout.SUCCESS_FILE, "lost+found")

_Entries = Mapping[str, FileInfo]


class Match(NamedTuple):
    """A file that a pattern selects."""

    location: Location
    info: FileInfo


@dataclass
class Expansion:
    """The result of `expand_pattern`."""

    matches: list[Match] = field(default_factory=list)
    skipped: list[Location] = field(default_factory=list)
    is_single_file: bool = False
    """Whether the pattern is the name of a file."""
    has_skipped_output: bool = False
    """Whether the pattern reaches into the output directory of this run."""


def expand_pattern(pattern: Location, is_output: Callable[[Location], bool]) -> Expansion:
    """Returns the files that `pattern` names, holds or matches, in path order.

    Args:
        pattern: A file, a directory or a glob.
        is_output: Returns whether a directory is the output directory of this run, which is left out.

    Raises:
        UsageError: `pattern` does not exist, or holds a table whose files are not its rows.
    """
    root, components = _split_glob(pattern)
    info = None if components and pattern.scheme in HTTP_SCHEMES else stat_file(pattern)
    if info and info.kind != "directory":
        return Expansion([Match(pattern, info)], is_single_file=True)
    if info:
        root, components = pattern, []
    elif not components:
        raise UsageError(f"input {pattern} does not exist")
    walker = _Walker(root, components, is_output)
    walker.expansion.matches = sorted(walker.walk(), key=lambda match: match.location.path)
    return walker.expansion


def _split_glob(pattern: Location) -> tuple[Location, list[str]]:
    """Returns the directory before the first wildcard, and the remaining path components."""
    components = pattern.path.split("/")
    has_authority = not (pattern.is_local or pattern.container or pattern.scheme == "memory")
    for index, component in enumerate(components):
        if glob.has_magic(component) and not (index == 0 and has_authority):
            return pattern.with_path("/".join(components[:index])), components[index:]
    return pattern, []


class _Walker:
    """Matches a glob while it descends. A state is the index of a component that may match next."""

    def __init__(
        self, root: Location, components: Sequence[str], is_output: Callable[[Location], bool]
    ) -> None:
        self.expansion = Expansion()
        self._root, self._components, self._is_output = root, components, is_output
        self._end_state = len(components)
        self._flat_listing: dict[str, dict[str, FileInfo]] = {}

    def walk(self) -> Iterator[Match]:
        return self._walk(self._root, self._close({0}), frozenset())

    def _walk(self, directory: Location, states: set[int], ancestors: frozenset[str]) -> Iterator[Match]:
        if directory.is_local:
            if (real_path := os.path.realpath(directory.url)) in ancestors:
                return
            ancestors |= {real_path}
        entries = self._list(directory, is_recursive=self._is_recursive(states))
        self._check_table_format(directory, entries)
        if self._is_run_output(directory, entries):
            if directory != self._root and not self._is_selective(states):
                self.expansion.skipped.append(directory)
                return
            yield from self._walk_parts(directory, entries, states, ancestors)
            layout_names = (*layout.PART_DIRECTORIES, layout.RUN_SUMMARY_FILE, layout.HTML_REPORT_FILE)
            entries = {name: info for name, info in entries.items() if name not in layout_names}
        for name, info in sorted(entries.items()):
            next_states, location = self._advance(states, name), directory.join(name)
            if not (next_states if info.kind == "directory" else self._end_state in next_states):
                continue
            if info.kind == "directory" and self._is_output(location):
                self.expansion.has_skipped_output = True
            elif self._is_excluded(states, name):
                if not (name.startswith(".") or name in _UNLISTED_NAMES):
                    self.expansion.skipped.append(location)
            elif info.kind == "directory":
                yield from self._walk(location, next_states, ancestors)
            else:
                yield Match(location, info)

    def _walk_parts(
        self, directory: Location, entries: _Entries, states: set[int], ancestors: frozenset[str]
    ) -> list[Match]:
        """Returns an output directory's CoNLL-U parts, or else its Parquet parts, which repeat the text."""
        for name in ("conllu", "parquet"):
            next_states = self._advance(states, name) if name in entries else set()
            if next_states and (matches := list(self._walk(directory.join(name), next_states, ancestors))):
                return matches
        return []

    def _is_run_output(self, directory: Location, entries: _Entries) -> bool:
        def list_names(name: str) -> list[str]:
            is_directory = name in entries and entries[name].kind == "directory"
            return list(self._list(directory.join(name))) if is_directory else []

        state_names = {f"{layout.STATE_DIRECTORY}/{name}" for name in list_names(layout.STATE_DIRECTORY)}
        if state_names & {layout.SETTINGS_FILE, layout.OVERWRITE_MARKER_FILE}:
            return True
        # `cp output/*` leaves out the state directory.
        return layout.RUN_SUMMARY_FILE in entries and any(
            layout.PART_FILE_PATTERN.fullmatch(name)
            for kind in layout.PART_DIRECTORIES
            for name in list_names(kind)
        )

    def _check_table_format(self, directory: Location, entries: _Entries) -> None:
        table_format = next(
            (name for marker, name in _TABLE_FORMAT_MARKERS.items() if marker in entries), None
        )
        if entries.get("metadata") == entries.get("data") == FileInfo("directory"):
            names = self._list(directory.join("metadata"))
            table_format = (
                "Iceberg" if any(name.endswith(".metadata.json") for name in names) else table_format
            )
        if table_format:
            raise UsageError(
                f"input {directory} is a {table_format} table, whose files also hold obsolete rows; "
                "export its current rows to Parquet first"
            )

    def _is_excluded(self, states: set[int], name: str) -> bool:
        """Applies Spark's rule for hidden names, unless the glob spells out their first character."""
        is_hidden = name.startswith(".") or (name.startswith("_") and "=" not in name) or name == "lost+found"
        components = (self._components[state] for state in states if state < self._end_state)
        return is_hidden and not any(
            component[0] == name[0] and fnmatchcase(name, component) for component in components
        )

    def _is_recursive(self, states: set[int]) -> bool:
        return any(state == self._end_state or self._components[state] == "**" for state in states)

    def _is_selective(self, states: set[int]) -> bool:
        """Returns whether the rest of the glob matches only some names."""
        return not any(set(self._components[state:]) <= {"*", "**"} for state in states)

    def _advance(self, states: set[int], name: str) -> set[int]:
        next_states = set()
        for state in states:
            if state == self._end_state or self._components[state] == "**":
                next_states.add(state)
            elif fnmatchcase(name, self._components[state]):
                next_states.add(state + 1)
        return self._close(next_states)

    def _close(self, states: set[int]) -> set[int]:
        """Adds the states that follow a `**`, which may match no directory."""
        for state, component in enumerate(self._components):
            if component == "**" and state in states:
                states.add(state + 1)
        return states

    def _list(self, directory: Location, is_recursive: bool = False) -> _Entries:
        if directory.path in self._flat_listing:
            return self._flat_listing[directory.path]
        try:
            if directory.is_local:
                return call_filesystem(directory, "list", lambda _, path: _list_local_directory(path))
            if is_recursive and directory.scheme in _FLAT_LISTING_SCHEMES:
                self._flat_listing |= _group_by_directory(
                    directory, call_filesystem(directory, "list", _find_files)
                )
                return self._flat_listing[directory.path]
            return call_filesystem(directory, "list", _list_directory)
        except FileNotFoundError, NotADirectoryError:
            return {}


def _list_local_directory(path: str) -> dict[str, FileInfo]:
    entries = {}
    with os.scandir(path) as iterator:
        for entry in iterator:
            try:
                entries[entry.name] = stat_local_file(entry.path)
            except OSError:  # A broken link is an error only if it is to be read.
                entries[entry.name] = FileInfo("other")
    return entries


def _list_directory(fs: Any, path: str) -> dict[str, FileInfo]:
    return {
        posixpath.basename(name): parse_info(info)
        for info in fs.ls(path, detail=True)
        if (name := info["name"].rstrip("/")) != path.rstrip("/")
    }


def _find_files(fs: Any, path: str) -> dict[str, FileInfo]:
    """Returns all objects below `path` by relative name, with one request for each page of the listing."""
    prefix = path.rstrip("/") + "/"
    return {
        name.removeprefix(prefix): parse_info(info)
        for name, info in fs.find(path, detail=True).items()
        if name.startswith(prefix) and not name.endswith("/")
    }


def _group_by_directory(root: Location, files: _Entries) -> dict[str, dict[str, FileInfo]]:
    directories: dict[str, dict[str, FileInfo]] = defaultdict(dict, {root.path: {}})
    for relative_name, info in files.items():
        *parents, name = relative_name.split("/")
        path = root.path
        for parent in parents:
            directories[path][parent] = FileInfo("directory")
            path = f"{path}/{parent}"
        directories[path].setdefault(name, info)
    return directories
