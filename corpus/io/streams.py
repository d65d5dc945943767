"""Decodes input files as text. The stream ends, and does not raise, where compressed data is corrupt."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from combo_beam.corpus.errors import CorruptInputError
from combo_beam.corpus.io.compression import DecompressedStream, open_decompressed, split_codec
from combo_beam.corpus.records import MAX_RECORD_BYTES
from combo_beam.corpus.unicode import count_bytes

# No codec decodes to a lone surrogate, so one marks invalid bytes until their record is known.
UNDECODABLE = "\udcff"
MARK_UNDECODABLE = "combo_beam.mark"
codecs.register_error(MARK_UNDECODABLE, lambda error: (UNDECODABLE, error.end))

_MAX_READLINE_CHARACTERS = 1 << 20
_SAMPLE_BYTES = 1024
_PRINTABLE_BYTES = bytes(range(0x20, 0x100))


def describe_decoding_error(encoding: str) -> str:
    """Returns the rejection reason for bytes that are not valid in `encoding`."""
    return f"not valid {encoding}; name the file's encoding with --encoding"


def find_utf16_mismatch(start: bytes, encoding: str) -> str | None:
    """Returns an error message if bytes that `encoding` would accept are UTF-16, and otherwise None.

    In UTF-16 text of an alphabetic script every second byte is a control code, which is valid UTF-8 too.
    """
    if encoding.startswith(("utf-16", "utf-32")):
        return None
    start = start[:_SAMPLE_BYTES]
    has_byte_order_mark = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for name, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        control_codes = high_bytes.translate(None, _PRINTABLE_BYTES)
        is_utf16 = len(control_codes) > max(0.6 * len(high_bytes), 1) and control_codes.strip(b"\t\n\r")
        if is_utf16 or has_byte_order_mark:
            suggestion = "utf-16" if has_byte_order_mark else name
            return f"the data looks like UTF-16 or binary, not {encoding}; try --encoding {suggestion}"
    return None


class Line(NamedTuple):
    """The result of `TextStream.finish_line`."""

    text: str
    """With its line ending. Only the start, if the line is oversized."""
    byte_count: int
    """In UTF-8, without the line ending."""

    @property
    def is_oversized(self) -> bool:
        return self.byte_count > MAX_RECORD_BYTES


class TextStream:
    """Text without a byte order mark. Line endings become LF, unless `keep_line_endings` is set."""

    def __init__(self, stream: io.BufferedReader, encoding: str, keep_line_endings: bool = False) -> None:
        if mismatch := find_utf16_mismatch(stream.peek(_SAMPLE_BYTES), encoding):
            raise CorruptInputError(mismatch)
        self._raw = stream.raw
        self._text = io.TextIOWrapper(stream, encoding, MARK_UNDECODABLE, "" if keep_line_endings else None)
        self._is_at_start = True
        self._encoding = encoding

    @property
    def is_truncated(self) -> bool:
        """Whether the decompressor has failed, so that the text ends early."""
        return isinstance(self._raw, DecompressedStream) and self._raw.corruption is not None

    def read(self, size: int) -> str:
        """Returns the next `size` characters, or fewer at the end."""
        if not self._is_at_start:
            return self._text.read(size)
        self._is_at_start = False
        try:
            start = self._text.read(1).removeprefix("\ufeff")
        except UnicodeError as error:
            raise CorruptInputError(
                f"the file has no byte order mark, which --encoding {self._encoding} needs; "
                f"try --encoding {self._encoding}-le"
            ) from error
        return start + self._text.read(size - len(start))

    def finish_line(self, start: str = "") -> Line:
        """Reads the rest of the line that begins with `start`. An oversized line is never held in memory."""
        pieces, byte_count = [start], count_bytes(start)
        while piece := self._text.readline(_MAX_READLINE_CHARACTERS):
            byte_count += count_bytes(piece.rstrip("\r\n"))
            if byte_count <= MAX_RECORD_BYTES:
                pieces.append(piece)
            if piece.endswith(("\n", "\r")):
                break
        return Line("".join(pieces if byte_count <= MAX_RECORD_BYTES else pieces[:2]), byte_count)


@contextmanager
def open_text(
    file: IO[bytes], name: str, encoding: str, keep_line_endings: bool = False
) -> Iterator[TextStream]:
    """Yields the text of `file`, decompressed as the extension of `name` says.

    Raises:
        CorruptInputError: The file is in another encoding or, on leaving the context, its data is corrupt.
    """
    with open_decompressed(file, split_codec(name)[1]) as stream:
        yield TextStream(stream, encoding, keep_line_endings)
