"""Defines whitespace, and normalizes and escapes input text for CoNLL-U."""

import re
import unicodedata
from itertools import groupby

import regex

SEPARATOR_CHARACTERS = r"\s\x00-\x1f\x7f-\x9f\u200b\ufeff"
"""The body of a character class for token separators: whitespace, control codes, U+200B and U+FEFF."""

_WORD = re.compile(f"[^{SEPARATOR_CHARACTERS}]+")
_NON_SEPARATOR = re.compile(f"[^{SEPARATOR_CHARACTERS}]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNSAFE_IN_COMMENT = re.compile(f"[{SEPARATOR_CHARACTERS}](?<! )|^ | $")
_LONG_MARK_RUN_LENGTH = 32
_LONG_MARK_RUN = regex.compile(rf"\p{{M}}{{{_LONG_MARK_RUN_LENGTH},}}")
_ESCAPES = {" ": r"\s", "\t": r"\t", "\n": r"\n", "\r": r"\r"}


def has_words(text: str) -> bool:
    """Returns whether `text` contains a character that is not a separator."""
    return _NON_SEPARATOR.search(text) is not None


def count_bytes(text: str) -> int:
    """Returns the size of `text` in UTF-8."""
    return len(text) if text.isascii() else len(text.encode("utf-8", "replace"))


def split_words(text: str) -> list[str]:
    """Splits `text` at runs of `SEPARATOR_CHARACTERS`."""
    return _WORD.findall(text)


def normalize_nfc(text: str) -> str:
    """Returns `text` in Unicode Normalization Form C."""
    if len(text) > _LONG_MARK_RUN_LENGTH and not text.isascii():
        text = _LONG_MARK_RUN.sub(_sort_combining_marks, text)
    return unicodedata.normalize("NFC", text)


def _sort_combining_marks(marks: regex.Match) -> str:
    """Sorts combining marks into canonical order, for which `unicodedata` takes quadratic time."""
    decomposed = "".join(unicodedata.normalize("NFD", mark) for mark in marks[0])
    runs = groupby(decomposed, lambda mark: unicodedata.combining(mark) > 0)
    return "".join(mark for _, run in runs for mark in sorted(run, key=unicodedata.combining))


def replace_surrogates(text: str) -> tuple[str, int]:
    """Returns `text` with U+FFFD for each lone surrogate, and the number of replacements."""
    return (text, 0) if text.isascii() else _SURROGATE.subn("\ufffd", text)


def escape_whitespace(whitespace: str) -> str:
    """Returns the separator characters `whitespace` as backslash escapes, as in `SpacesAfter`."""
    return "".join(_ESCAPES.get(character) or f"\\u{ord(character):04X}" for character in whitespace)


def format_comment_line(key: str, value: str) -> str:
    """Returns the line `# key = value`. Line breaks and other unsafe separators are escaped."""
    key, value = (
        _UNSAFE_IN_COMMENT.sub(lambda match: escape_whitespace(match[0]), normalize_nfc(part))
        for part in (key, value)
    )
    return f"# {key} = {value}\n"
