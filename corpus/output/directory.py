"""Read access to an output directory of `annotate`."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow.parquet as pq

from combo_beam.corpus.errors import CorruptInputError, UsageError, as_usage_error, describe_error
from combo_beam.corpus.faults import is_decoder_error
from combo_beam.corpus.io.locations import Location
from combo_beam.corpus.io.storage import Storage
from combo_beam.corpus.io.verified_file import open_verified
from combo_beam.corpus.output import layout
from combo_beam.corpus.sentence_batch import SHARED_COLUMNS


class OutputDirectory:
    """An output directory, opened for reading. It holds no connection, so it can be pickled.

    Args:
        url: The path or URL of the directory.
        require_complete: Whether an incomplete run or a missing part is an error.

    Raises:
        UsageError: `url` is not a readable output directory of a supported format version, or
            `require_complete` is set and the run is incomplete.
    """

    def __init__(self, url: str | os.PathLike[str], require_complete: bool = True) -> None:
        self.location = Location.parse(url)
        self.url = self.location.url
        with as_usage_error(f"cannot read {self.url}"):
            if (content := Storage(self.location).read(layout.RUN_SUMMARY_FILE)) is None:
                raise UsageError(
                    f"{self.url} is not an output directory of `annotate`: "
                    f"it has no {layout.RUN_SUMMARY_FILE}"
                )
            self.run_summary: dict[str, Any] = json.loads(content)
            layout.check_version(self.run_summary["format_version"], self.url)
            if require_complete and not self.run_summary["complete"]:
                raise UsageError(f"the run in {self.url} is not complete: {self.run_summary['problems'][0]}")
            self.part_names = {
                subdirectory: self._list_parts(subdirectory) for subdirectory in layout.PART_DIRECTORIES
            }
            """The part file names in each of `layout.PART_DIRECTORIES`, in input order."""
            for subdirectory in self.settings["write"] if require_complete else ():
                file_count = len(self.part_names[subdirectory])
                part_count = self.run_summary["counts"]["parts"]
                if file_count != part_count:
                    raise UsageError(
                        f"{self.url}/{subdirectory} has {file_count} of its {part_count} parts; "
                        "annotate again to resume"
                    )

    @property
    def settings(self) -> dict[str, Any]:
        """The stored settings of the run."""
        return {"targets": ["all"]} | self.run_summary["settings"]  # Release 0.1.0 stored no targets.

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the model."""
        return self.run_summary["model"]["fingerprint"]

    @property
    def text_keys(self) -> Sequence[str]:
        """The names of the text fields of a record."""
        keys = self.settings["text-key"]
        return [keys] if isinstance(keys, str) else keys

    @contextmanager
    def open_part(self, name: str) -> Iterator[Any]:
        """Opens the part `name`, a path relative to the directory, as a binary file.

        Raises:
            UsageError: A decoding error occurred within the context. The message names the file.
        """
        location = self.location.join(name)
        try:
            with open_verified(location) as file:
                yield file
        except Exception as error:
            is_invalid_content = isinstance(error, CorruptInputError | UnicodeError | json.JSONDecodeError)
            if not (is_invalid_content or is_decoder_error(error)):
                raise
            raise UsageError(
                f"{location} is corrupt ({describe_error(error)}); "
                "run the same `annotate` with --verify to recreate it"
            ) from error

    @contextmanager
    def open_parquet_part(self, name: str) -> Iterator[pq.ParquetFile]:
        """Opens the Parquet part `name` like `open_part`, with `SHARED_COLUMNS` as dictionary arrays."""
        with self.open_part(name) as file:
            yield pq.ParquetFile(
                file, read_dictionary=SHARED_COLUMNS, page_checksum_verification=True, pre_buffer=False
            )

    def _list_parts(self, subdirectory: str) -> list[str]:
        names = Storage(self.location).list_names(subdirectory)
        return [f"{subdirectory}/{name}" for name in names if layout.PART_FILE_PATTERN.fullmatch(name)]
