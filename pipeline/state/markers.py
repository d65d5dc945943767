"""The commit marker of a part, and the validation of the part's files against it."""

import io
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import pyarrow as pa
import pyarrow.parquet as pq

from combo_beam.corpus.errors import CorruptInputError
from combo_beam.corpus.faults import is_decoder_error
from combo_beam.corpus.io.compression import open_decompressed, split_codec
from combo_beam.corpus.io.storage import Storage
from combo_beam.corpus.stored_json import validate_keys
from combo_beam.pipeline.settings import get_release
from combo_beam.pipeline.state.stats import RunStats

PartBoundary = Literal["piece", "block", "group"]
"""What a part is the last of: its file group ("group"), its block ("block"), or neither ("piece").

The value is stored in the marker's file name, so a directory listing reveals missing parts.
"""


@dataclass(frozen=True)
class CommitMarker:
    """The record of which attempt committed a part, and of the files that it wrote."""

    boundary: str
    attempt: str
    sizes: Mapping[str, int]
    """File sizes in bytes, keyed by path in the output directory."""
    checksums: Mapping[str, int]
    """CRC-32 values, keyed by path. Markers of release 0.4.0 and earlier have none."""
    release: str | None
    stats: RunStats

    @classmethod
    def create(
        cls, boundary: PartBoundary, attempt: str, files: Mapping[str, bytes], stats: RunStats
    ) -> Self:
        """Returns the marker for an attempt by the installed release.

        Args:
            boundary: The boundary at which the part ends.
            attempt: The attempt's unique ID.
            files: The content of each file, keyed by its path in the output directory.
            stats: The part's statistics.
        """
        sizes = {name: len(content) for name, content in files.items()}
        checksums = {name: zlib.crc32(content) for name, content in files.items()}
        return cls(
            boundary=boundary,
            attempt=attempt,
            sizes=sizes,
            checksums=checksums,
            release=get_release(),
            stats=stats,
        )

    @classmethod
    def parse(cls, boundary: str, content: bytes | None) -> Self | None:
        """Parses a marker file.

        Args:
            boundary: The boundary in the file's name.
            content: The file's content, or None if it does not exist.

        Returns:
            The marker, or None if `content` is missing or is not JSON.

        Raises:
            UsageError: The marker has an unknown key.
        """
        try:
            values = json.loads(content or b"")
        except ValueError:
            return None
        values = validate_keys(
            values, "a commit marker", ("attempt", "sizes", "tally"), {"crc32": {}, "release": None}
        )
        return cls(
            boundary=boundary,
            attempt=values["attempt"],
            sizes=values["sizes"],
            checksums=values["crc32"],
            release=values["release"],
            stats=RunStats.from_json(values["tally"]),
        )

    def serialize(self) -> bytes:
        """Returns the content of the marker file. The boundary is stored in its name instead."""
        values = {
            "attempt": self.attempt,
            "release": self.release,
            "sizes": self.sizes,
            "crc32": self.checksums,
        }
        return json.dumps(values | {"tally": self.stats.to_json()}).encode()

    def has_expected_sizes(self, storage: Storage) -> bool:
        """Returns whether each of the part's files exists in `storage` with its recorded size."""
        return all(storage.get_size(name) == size for name, size in self.sizes.items())

    def has_expected_content(self, storage: Storage) -> bool:
        """Returns whether each file in `storage` matches its checksum, or is decodable if it has none."""
        for name in self.sizes:
            content = storage.read(name) or b""
            if name in self.checksums:
                is_valid = zlib.crc32(content) == self.checksums[name]
            else:
                is_valid = _is_decodable(name, content)
            if not is_valid:
                return False
        return True


def _is_decodable(name: str, content: bytes) -> bool:
    try:
        if name.endswith(".parquet"):
            pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False).validate(full=True)
            return True
        with open_decompressed(io.BytesIO(content), split_codec(name)[1]) as stream:
            text = stream.read().decode()
        return "\0" not in text and text.endswith("\n")
    except Exception as error:
        if is_decoder_error(error) or isinstance(error, CorruptInputError | UnicodeError):
            return False
        raise
