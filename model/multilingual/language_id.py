"""Normalizes language codes, and identifies the language of each document."""

import re
from collections.abc import Sequence
from functools import lru_cache

import regex

from combo_beam.corpus.arrays import ceil_div
from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.records import Annotatable, PretokenizedSentence

UNKNOWN_LANGUAGE = "und"

# The languages for which Universal Dependencies does not use the canonical BCP 47 code.
_UD_CODE_OVERRIDES = {"nb": "no", "fil": "tl", "ku": "kmr", "se": "sme", "bua": "bxr", "kv": "kpv"}
_MAX_SAMPLED_CHARACTERS = 4_000
_SAMPLE_COUNT = 8
# CLD2 rejects input that contains these characters.
_INVALID_CHARACTER_PATTERN = regex.compile(r"[\p{Cc}\p{Cs}\p{Noncharacter_Code_Point}]")
_TREEBANK_FILE_PATTERN = re.compile(r"(?:^|/)([a-z]{2,3}_[^/-]+)-ud[-.][^/]*$")


@lru_cache(4096)
def normalize_language_code(tag: str) -> str | None:
    """Returns the Universal Dependencies code for `tag`, or None if `tag` is invalid.

    For example, `eng`, `en-GB` and `eng_Latn` all give `en`.
    """
    import langcodes

    if tag == UNKNOWN_LANGUAGE:
        return tag
    try:
        code = langcodes.Language.get(tag).prefer_macrolanguage().language
    except ValueError:
        return None
    return _UD_CODE_OVERRIDES.get(code, code) if code and langcodes.tag_is_valid(code) else None


def upgrade_language_code(code: str) -> str:
    """Returns the current code for a `code` that release 0.4.0 stored, such as `tl` for `fil`."""
    return _UD_CODE_OVERRIDES.get(code, code)


def upgrade_fingerprint(fingerprint: str) -> str:
    """Applies `upgrade_language_code` to the `fingerprint` of a model set, such as `fil=1a2b,3c4d`."""
    entries = (entry.rpartition("=") for entry in fingerprint.split(","))
    upgraded_entries = sorted(
        ((upgrade_language_code(code), separator, digest) for code, separator, digest in entries),
        reverse=True,
    )
    return ",".join(map("".join, upgraded_entries))


def validate_language_code(option: str, tag: str) -> str:
    """Returns the normalized code for `tag`. Raises a `UsageError` that names `option` if it is invalid."""
    code = normalize_language_code(tag)
    if not code:
        raise UsageError(f"{option} takes a language code such as en or deu, got {tag!r}")
    return code


def parse_treebank_name(path: str) -> str | None:
    """Returns `en_ewt` for a `path` such as `en_ewt-ud-train.conllu`, or None if it has no UD file name."""
    match = _TREEBANK_FILE_PATTERN.search(path)
    return match[1] if match and get_treebank_language(match[1]) else None


def get_treebank_language(name: str) -> str | None:
    """Returns the language code of a treebank `name` such as `en_ewt`, or None if the code is invalid."""
    return normalize_language_code(name.partition("_")[0])


def identify_languages(records: Sequence[Annotatable], lang_key: str | None) -> list[str]:
    """Identifies the language of each record.

    Args:
        records: Raw texts or pretokenized sentences.
        lang_key: The field or CoNLL-U comment that declares a record's language, if any.

    Returns:
        For each record, its declared language code, or else the one that is detected for its document.
    """
    declared_languages = [
        _get_declared_language(record, lang_key) if lang_key else None for record in records
    ]
    # All slices of a record with fields share `record_texts`. For other documents, detection uses only the
    # text in `records`.
    document_ids = [id(record.origin.record_texts or record.origin) for record in records]
    document_texts: dict[int, list[str]] = {}
    for record, document_id, language in zip(records, document_ids, declared_languages, strict=True):
        if language:
            continue
        if record.origin.record_texts:
            document_texts[document_id] = list(record.origin.record_texts)
        else:
            document_texts.setdefault(document_id, []).append(record.text)
    detected_languages = {
        document_id: detect_language(texts) for document_id, texts in document_texts.items()
    }
    return [
        language or detected_languages[document_id]
        for document_id, language in zip(document_ids, declared_languages, strict=True)
    ]


def detect_language(texts: Sequence[str]) -> str:
    """Returns the language code of the concatenated `texts`, or `UNKNOWN_LANGUAGE`.

    Long input is sampled at regular intervals, since a web page may start with menus in another language.
    """
    import pycld2

    text = " ".join(texts)
    if len(text) > _MAX_SAMPLED_CHARACTERS:
        starts = range(0, len(text), ceil_div(len(text), _SAMPLE_COUNT))
        sample_length = _MAX_SAMPLED_CHARACTERS // _SAMPLE_COUNT
        text = " ".join(text[start : start + sample_length] for start in starts)
    candidates = pycld2.detect(_INVALID_CHARACTER_PATTERN.sub(" ", text), isPlainText=True, bestEffort=True)[
        2
    ]
    return normalize_language_code(candidates[0][1]) or UNKNOWN_LANGUAGE


def _get_declared_language(record: Annotatable, lang_key: str) -> str | None:
    """Returns the first of the comma-separated codes in the field or comment `lang_key`, if it is valid."""
    tag = record.origin.language_tag
    if tag is None and isinstance(record, PretokenizedSentence):
        match = re.search(rf"(?m)^#\s*{re.escape(lang_key)}\s*=(.*)", record.comments)
        tag = match[1] if match else None
    code = normalize_language_code(tag.partition(",")[0].strip()[:40]) if tag else None
    return None if code == UNKNOWN_LANGUAGE else code
