"""Compression codecs, with readers that raise on any truncated or corrupt stream."""

import bz2
import gzip
import io
import lzma
import tempfile
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from combo_beam.corpus.errors import CorruptInputError
from combo_beam.corpus.faults import is_decoder_error

_READ_BYTES = 1 << 16
# `zstd --long=31` needs a window of 2 GiB, and the library's default limit is 128 MiB.
_ZSTD_OPTIONS = {
    zstd.DecompressionParameter.window_log_max: zstd.DecompressionParameter.window_log_max.bounds()[1]
}


class _MultiStreamReader(io.RawIOBase):
    """Reads concatenated xz or bzip2 streams. `lzma.open` and `bz2.open` ignore errors in later streams."""

    def __init__(self, create_decompressor: Callable[[], Any], file: IO[bytes]) -> None:
        self._create_decompressor, self._file = create_decompressor, file
        self._decompressor = create_decompressor()

    def read1(self, size: int) -> bytes:
        while True:
            data = b""
            if self._decompressor.eof:
                if not (data := self._skip_padding(self._decompressor.unused_data)):
                    return b""
                self._decompressor = self._create_decompressor()
            elif self._decompressor.needs_input and not (data := self._file.read(_READ_BYTES)):
                raise EOFError("the file ends before the end-of-stream marker")
            if output := self._decompressor.decompress(data, size):
                return output

    def _skip_padding(self, data: bytes) -> bytes:
        while not (data := data.lstrip(b"\0")):
            if not (data := self._file.read(_READ_BYTES)):
                break
        return data


@dataclass(frozen=True)
class Codec:
    """A compression format."""

    extensions: tuple[str, ...]
    magic: bytes
    open: Callable[[IO[bytes]], Any]
    """Returns an object with `read1`."""
    compress: Callable[[bytes], bytes]
    ratio: float
    """The typical size of text divided by its compressed size."""
    max_scan_count: int
    """How often a file can be decompressed for about 2% of the cost of annotating it."""


CODECS = {
    "gzip": Codec(
        (".gz", ".gzip"), b"\x1f\x8b", gzip.open, partial(gzip.compress, compresslevel=4, mtime=0), 3, 16
    ),
    "zstd": Codec(
        (".zst", ".zstd"),
        b"\x28\xb5\x2f\xfd",
        partial(zstd.open, options=_ZSTD_OPTIONS),
        zstd.compress,
        3,
        32,
    ),
    "bzip2": Codec((".bz2",), b"BZh", partial(_MultiStreamReader, bz2.BZ2Decompressor), bz2.compress, 4, 2),
    "xz": Codec(
        (".xz",), b"\xfd7zXZ\0", partial(_MultiStreamReader, lzma.LZMADecompressor), lzma.compress, 4, 4
    ),
}


def split_codec(path: str) -> tuple[str, Codec | None]:
    """Returns the lower-case path without its compression extension, and that extension's codec."""
    path = path.lower()
    for codec in CODECS.values():
        if path.endswith(codec.extensions):
            return path.rpartition(".")[0], codec
    return path, None


class DecompressedStream(io.RawIOBase):
    """Ends at a decoder error and records it, since buffered readers lose their data when a read raises."""

    def __init__(self, file: IO[bytes], codec: Codec) -> None:
        self._file, self._decoder = file, codec.open(file)
        self.corruption: str | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = b"" if self.corruption else self._decoder.read1(len(buffer))
            if not data and not self._file.tell():
                raise EOFError("the file is empty")
        except Exception as error:
            if not is_decoder_error(error):
                raise
            self.corruption = f"the compressed data is corrupt or truncated ({error})"
            return 0
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def open_decompressed(file: IO[bytes], codec: Codec | None) -> Iterator[io.BufferedReader]:
    """Yields the decompressed bytes of `file`, or with no `codec` its own bytes.

    Raises:
        CorruptInputError: On leaving the context, if the stream ended at a decoder error.
    """
    raw: Any = DecompressedStream(file, codec) if codec else file
    yield io.BufferedReader(raw)
    if codec and raw.corruption:
        raise CorruptInputError(raw.corruption)


def decompress_to_temporary_file(file: IO[bytes], codec: Codec) -> IO[bytes]:
    """Returns a seekable copy of `file`, decompressed by `codec`. It is deleted when it is closed.

    Raises:
        CorruptInputError: The compressed data is corrupt.
    """
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with open_decompressed(file, codec) as stream:
        copy.writelines(iter(lambda: stream.read(1 << 20), b""))
    copy.seek(0)
    return copy
