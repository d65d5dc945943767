"""A binary file that retries failed reads, and proves that its bytes belong to one version of the file."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

from combo_beam.corpus.errors import IncompleteError, InputChangedError, StorageError, describe_error
from combo_beam.corpus.faults import run_with_retries
from combo_beam.corpus.heartbeat import send_heartbeat
from combo_beam.corpus.io.compression import open_decompressed, split_codec
from combo_beam.corpus.io.filesystems import FileInfo, reset_filesystem, resolve_filesystem, stat_file
from combo_beam.corpus.io.locations import Location

# Sequential reads double the size of each request, from the first value to the second.
_LOCAL_FETCH_SIZES = (1 << 16, 1 << 20)
_REMOTE_FETCH_SIZES = (1 << 19, 1 << 24)


class VerifiedFile(io.RawIOBase):
    """A seekable reader whose failures are `StorageError` or `InputChangedError`, and never `OSError`.

    A decoder on top of it therefore cannot mistake a network failure for corruption or for the end of the
    file. Call `verify` before using the bytes that were read.
    """

    def __init__(self, location: Location, expected: FileInfo) -> None:
        self._location, self._expected = location, expected
        self._size = expected.size
        self._min_fetch_size, self._max_fetch_size = (
            _LOCAL_FETCH_SIZES if location.base.is_local else _REMOTE_FETCH_SIZES
        )
        self._file: Any = None
        self._position = 0
        self._buffer, self._buffer_start = b"", 0
        self._is_verified = False
        self._fault: IncompleteError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self._size is None:
            self._fetch(self._buffer_start + len(self._buffer), self._max_fetch_size)
        position = offset + (0, self._position, self._size or 0)[whence]
        if position < 0:
            raise OSError(f"cannot seek to offset {position}")  # Only a corrupt file makes a decoder do this.
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        pieces = []
        remaining = 1 << 62 if size is None or size < 0 else size
        while remaining and (self._size is None or self._position < self._size):
            if not 0 <= self._position - self._buffer_start < len(self._buffer):
                self._fetch(self._position, remaining)
            offset = self._position - self._buffer_start
            pieces.append(piece := self._buffer[offset : offset + remaining])
            self._position += len(piece)
            remaining -= len(piece)
        return b"".join(pieces)

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._close_file()
        super().close()

    def verify(self) -> None:
        """Checks that every read succeeded, and that the file still has the expected size and version.

        Raises:
            InputChangedError: The file was changed or removed.
            StorageError: A read failed, even if a decoder has suppressed that exception.
        """
        if self._fault:
            raise self._fault
        if self._is_verified:
            return
        if (current := stat_file(self._location)) != self._expected:
            change = "was removed" if current is None else "has changed"
            raise InputChangedError(f"input {self._location} {change} since the run began")
        self._is_verified = True

    def _fetch(self, start: int, requested_size: int) -> None:
        is_sequential = start == self._buffer_start + len(self._buffer)
        size = max(requested_size, self._min_fetch_size, 2 * len(self._buffer) if is_sequential else 0)
        size = min(size, self._max_fetch_size)
        if self._size is not None:
            size = min(size, self._size - start + 1)  # The extra byte reveals a file longer than its listing.
        try:
            data = self._read_with_retries(start, size)
        except IncompleteError as error:
            self._fault = error
            raise
        self._buffer, self._buffer_start = data, start
        if not data:
            self._size = start
        send_heartbeat()

    def _read_with_retries(self, start: int, size: int) -> bytes:
        description = f"cannot read {self._location}"
        try:
            return run_with_retries(lambda: self._read_range(start, size), description, self._reset)
        except OSError as error:
            self.verify()
            raise StorageError(f"{description}: {describe_error(error)}") from None

    def _read_range(self, start: int, size: int) -> bytes:
        self._is_verified = False
        if self._file is None:
            fs, path = resolve_filesystem(self._location)
            self._file = fs.open(path, "rb", cache_type="none")
        if self._file.tell() != start:
            self._file.seek(start)
        data = self._file.read(size)
        if self._size is not None and not 0 < len(data) <= self._size - start:
            self.verify()
            raise OSError(
                f"got {len(data):,} bytes at offset {start:,}, but the listed size is {self._size:,}"
            )
        return data

    def _reset(self) -> None:
        self._close_file()
        reset_filesystem(self._location)

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(Exception):  # The connection may already be broken.
                file.close()


def open_verified(location: Location) -> VerifiedFile:
    """Opens the current version of a file.

    Raises:
        FileNotFoundError: `location` is not a file.
    """
    info = stat_file(location)
    if info is None or info.kind != "file":
        raise FileNotFoundError(f"{location} is not a file")
    return VerifiedFile(location, info)


@contextmanager
def open_resource(url: str) -> Iterator[io.BufferedReader]:
    """Yields the bytes of a path or URL, decompressed as its extension says."""
    location = Location.parse(url)
    with (
        open_verified(location) as file,
        open_decompressed(cast(IO[bytes], file), split_codec(location.display_path)[1]) as stream,
    ):
        yield stream
