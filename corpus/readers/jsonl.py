"""JSON Lines files, with one object per line."""

import json
from collections.abc import Sequence
from typing import Any

from combo_beam.corpus.errors import BadRecordError, PartialRecordError
from combo_beam.corpus.io.streams import UNDECODABLE, describe_decoding_error
from combo_beam.corpus.readers.base import InputSource
from combo_beam.corpus.readers.fields import create_text_records
from combo_beam.corpus.records import MAX_JSON_DEPTH, Record
from combo_beam.corpus.unicode import count_bytes

_TOO_DEEP_MESSAGE = f"JSON nested deeper than the limit of {MAX_JSON_DEPTH}"
_DECODER = json.JSONDecoder(strict=False)  # An unescaped tab in a string is unambiguous.


def parse_json_line(source: InputSource, line_number: int, line: str) -> Sequence[Record]:
    """Returns the records for `line`, which is line `line_number` of `source`.

    Raises:
        PartialRecordError: The line may be a truncated object.
        BadRecordError: The line is not a JSON object, is nested too deeply, or has no valid text.
    """
    error_type = PartialRecordError if line.lstrip().startswith("{") else BadRecordError
    if UNDECODABLE in line:
        ends_mid_character = line.index(UNDECODABLE) == len(line) - 1
        raise (error_type if ends_mid_character else BadRecordError)(
            describe_decoding_error(source.options.encoding)
        )
    try:
        fields = _DECODER.decode(line)
    except RecursionError:
        raise BadRecordError(_TOO_DEEP_MESSAGE) from None
    except ValueError as error:
        detail = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise error_type(f"not one JSON object on one line ({detail})") from None
    if not isinstance(fields, dict):
        raise BadRecordError(f"not one JSON object on one line (found a {type(fields).__name__})")
    if _is_too_deep(fields):
        raise BadRecordError(_TOO_DEEP_MESSAGE)
    return create_text_records(fields, source, line_number, count_bytes(line))


def _is_too_deep(fields: dict[str, Any]) -> bool:
    containers: list[Any] = [fields]
    for _ in range(MAX_JSON_DEPTH):
        containers = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
            if isinstance(child, dict | list)
        ]
        if not containers:
            return False
    return True
