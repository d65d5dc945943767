"""Converts a record with named fields, from any format, to text records."""

import base64
import json
import math
import operator
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from combo_beam.corpus.errors import BadRecordError
from combo_beam.corpus.io.streams import describe_decoding_error, find_utf16_mismatch
from combo_beam.corpus.readers.base import InputSource, ReadOptions
from combo_beam.corpus.records import (
    MAX_RECORD_BYTES,
    RECORD_TOO_LARGE,
    EmptyRecord,
    Origin,
    ParagraphMode,
    RawTextRecord,
)
from combo_beam.corpus.unicode import count_bytes, format_comment_line, has_words, replace_surrogates

_MISSING: Any = object()
_RESERVED_COMMENT = re.compile(r"(sent_id|text|field|newdoc|newpar|parallel_id|global\.\w+)(\s|=|$)")


def create_text_records(
    fields: Mapping[str, Any],
    source: InputSource,
    line: int,
    byte_count: int | None = None,
    default_paragraph_mode: ParagraphMode = "blank",
) -> list[RawTextRecord] | list[EmptyRecord]:
    """Returns a `RawTextRecord` for each text that has words, or one `EmptyRecord` if there is none.

    Args:
        fields: The record.
        source: Its file.
        line: Its line or row number.
        byte_count: Its size in the file. By default, the size of its texts and `meta`.
        default_paragraph_mode: The paragraph mode to use if the options set none.

    Raises:
        BadRecordError: A text is missing, is not a string, or is too large.
    """
    options = source.options
    if source.on_fields:
        source.on_fields(fields)
    texts = {}
    repair_counts = {}
    other_fields = fields
    for key in options.text_keys:
        text, other_fields = _pop_field(other_fields, key)
        text = _validate_text(text, key, fields, options)
        if has_words(text):
            texts[key], repair_counts[key] = replace_surrogates(text)
    if not texts:
        return [EmptyRecord(line, byte_count or 0)]

    record_id, other_fields = _pop_field(other_fields, options.id_key)
    if options.meta_keys is not None:
        other_fields = _select_fields(fields, options.meta_keys)
    doc_id, id_repair_count = replace_surrogates(_to_text(record_id))
    meta, meta_repair_count = replace_surrogates(to_json(other_fields) if other_fields else "{}")
    comments = replace_surrogates(_format_comments(fields, options.comment_keys))[0]
    language_tag = _get_language_tag(fields, options.lang_key)
    record_texts = tuple(texts.values())
    byte_count = byte_count or count_bytes(meta) + sum(map(count_bytes, record_texts))
    records: list[RawTextRecord] = []
    for key, text in texts.items():
        origin = Origin(
            source.name,
            doc_id if has_words(doc_id) else f"{source.name}:{line}",
            meta=meta,
            comments=comments,
            field=key if len(options.text_keys) > 1 else None,
            language_tag=language_tag,
            record_texts=record_texts,
        )
        is_first = not records
        records.append(
            RawTextRecord(
                origin,
                line,
                text,
                paragraph_mode=options.paragraphs or default_paragraph_mode,
                starts_document=is_first,
                starts_record=is_first,
                repair_count=repair_counts[key] + (id_repair_count + meta_repair_count if is_first else 0),
                byte_count=byte_count // len(texts),
            )
        )
    return records


def _validate_text(text: Any, key: str, fields: Mapping[str, Any], options: ReadOptions) -> str:
    if isinstance(text, bytes):
        text = _decode_text(text, options.encoding)
    if not isinstance(text, str):
        problem = "is missing" if text is _MISSING else f"is {to_json(text)[:40]}, not a string"
        keys = ", ".join(map(str, list(fields)[:20])) or "none"
        raise BadRecordError(f"{key!r} {problem} (see --text-key); the record's keys are: {keys}")
    if len(text) > MAX_RECORD_BYTES // 4 and count_bytes(text) > MAX_RECORD_BYTES:
        raise BadRecordError(RECORD_TOO_LARGE)
    return text


def _decode_text(data: bytes, encoding: str) -> str:
    if mismatch := find_utf16_mismatch(data, encoding):
        raise BadRecordError(mismatch)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise BadRecordError(describe_decoding_error(encoding)) from None


def _format_comments(fields: Mapping[str, Any], keys: Sequence[str]) -> str:
    return "".join(
        format_comment_line(f"meta::{key}" if _RESERVED_COMMENT.match(key) else key, value)
        for key in keys
        if has_words(value := _to_text(get_field(fields, key)))
    )


def _get_language_tag(fields: Mapping[str, Any], key: str | None) -> str | None:
    value = get_field(fields, key) if key else None
    if isinstance(value, list) and value:
        value = value[0]
    return value if isinstance(value, str) else None


def _select_fields(fields: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """Returns the fields under `keys`, nested as they are in `fields`."""
    selected: dict[str, Any] = {}
    for key in keys:
        if path := find_field_path(fields, key):
            source, target = fields, selected
            for name in path[:-1]:
                source, target = source[name], target.setdefault(name, {})
            target[path[-1]] = source[path[-1]]
    return selected


def find_field_path(fields: Any, key: str, ignore_case: bool = True) -> list[str] | None:
    """Returns the sequence of dictionary keys that leads to a field, or None if it is missing.

    Args:
        fields: The record.
        key: The field name, in which dots separate nested objects.
        ignore_case: Whether a top-level name may differ in letter case.
    """
    if not isinstance(fields, Mapping):
        return None
    if key in fields:
        return [key]
    outer, _, inner = key.partition(".")
    if inner and (path := find_field_path(fields.get(outer), inner, ignore_case=False)):
        return [outer, *path]
    if not ignore_case:
        return None
    return next(([name] for name in fields if name.casefold() == key.casefold()), None)


def get_field(fields: Mapping[str, Any], key: str) -> Any:
    """Returns the value of `key` in `fields` as `find_field_path` resolves it, or None."""
    path = find_field_path(fields, key)
    return reduce(operator.getitem, path, fields) if path else None


def _pop_field(fields: Mapping[str, Any], key: str) -> tuple[Any, Mapping[str, Any]]:
    """Returns the value under `key` or `_MISSING`, and a copy of `fields` without it."""
    if not (path := find_field_path(fields, key, ignore_case=False)):
        return _MISSING, fields
    remaining = parent = dict(fields)
    for name in path[:-1]:
        parent[name] = dict(parent[name])
        parent = parent[name]
    return parent.pop(path[-1]), remaining


def _to_text(value: Any) -> str:
    if value is _MISSING or value is None:
        return ""
    json_value = value if isinstance(value, str) else _to_json_value(value)
    return json_value if isinstance(json_value, str) else to_json(json_value)


def to_json(value: Any) -> str:
    """Serializes `value` as strict JSON, converting the types that JSON lacks."""
    try:
        return _STRICT_JSON.encode(value)
    except TypeError, ValueError:
        return _STRICT_JSON.encode(_to_json_value(value))


def _to_json_value(value: Any) -> Any:
    """Returns `value` with NaN, bytes, dates and decimals converted to JSON types."""
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if value is None or isinstance(value, str | int):
        return value
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


_STRICT_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False)
