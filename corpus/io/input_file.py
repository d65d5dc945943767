"""One input file of a run, at the version that the plan recorded."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any, cast

from combo_beam.corpus.errors import CorruptInputError, describe_error
from combo_beam.corpus.io.compression import split_codec
from combo_beam.corpus.io.filesystems import FileInfo
from combo_beam.corpus.io.locations import Location
from combo_beam.corpus.io.verified_file import VerifiedFile
from combo_beam.corpus.readers.base import Block, InputSource, ReadOptions
from combo_beam.corpus.readers.formats import FORMATS
from combo_beam.corpus.records import Record, Rejection

_ASSUMED_SIZE = 2_000_000
"""Bytes to plan for if the server does not state a size. Such files are then too large to be packed."""


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file to annotate. `size` and `version` are as in `FileInfo`."""

    location: Location
    name: str
    """The path below the directory that all inputs share. It is the output's `source`."""
    format: str
    size: int | None
    version: str

    @property
    def text_size(self) -> int:
        """An estimate of the number of characters of text."""
        codec, size = split_codec(self.name)[1], _ASSUMED_SIZE if self.size is None else self.size
        return round(size * FORMATS[self.format].text_per_byte * (codec.ratio if codec else 1))

    @property
    def max_scan_count(self) -> int:
        """How often the file can be scanned for about 2% of the cost of annotating it."""
        codec = split_codec(self.name)[1]
        return min(FORMATS[self.format].max_scan_count, codec.max_scan_count if codec else 1 << 30)

    def open(self) -> VerifiedFile:
        """Returns a reader of the stored bytes, which checks them against the planned version."""
        return VerifiedFile(self.location, FileInfo("file", self.size, self.version))

    def iter_blocks(
        self, options: ReadOptions, on_fields: Callable[[Mapping[str, Any]], None] | None = None
    ) -> Iterator[tuple[Block, int]]:
        """Yields each block, with about the number of file bytes that it took.

        Corruption is reported by a last block that holds one rejection. `on_fields` is as in `Source`.

        Raises:
            InputChangedError: The file is not the planned version. No block has bytes of another one.
            StorageError: The file could not be read.
        """
        with self.open() as file:
            source, position = InputSource(self.name, cast(IO[bytes], file), options, on_fields), 0
            try:
                for block in FORMATS[self.format].read(source):
                    file.verify()
                    byte_count = max(file.tell() - position, 0)
                    position += byte_count
                    yield block, byte_count
                file.verify()
            except CorruptInputError as error:
                file.verify()
                rejection = Rejection(self.name, 0, describe_error(error), is_corruption=True)
                yield (lambda: [rejection]), max((self.size or 0) - position, 0)

    def iter_records(self, options: ReadOptions) -> Iterator[Record]:
        """Yields the records of every block of `iter_blocks(options)`, and raises as that does."""
        for block, _ in self.iter_blocks(options):
            yield from block()
