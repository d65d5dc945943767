"""Reads each language's word order from a table of WALS features."""

import csv
import io
import logging
from collections import defaultdict
from collections.abc import Sequence

from combo_beam.corpus.credentials import redact_secrets
from combo_beam.corpus.errors import UsageError, as_usage_error
from combo_beam.corpus.io.verified_file import open_resource
from combo_beam.model.enhanced.typology import MAX_FEATURE_VALUES, WORD_ORDER_FEATURES
from combo_beam.model.multilingual.language_id import normalize_language_code
from combo_beam.training.data.treebanks import Treebank, infer_treebank_language

_REQUIRED_COLUMNS = ("wals_code", "iso639_3", "feature_id", "value_number")
_WALS_LANGUAGE_ALIASES = dict.fromkeys(("bs", "hr"), "hbs")

_logger = logging.getLogger(__name__)


def read_typologies(location: str, treebanks: Sequence[Treebank]) -> list[dict[str, int]]:
    """Reads the word order features of each treebank's language.

    If a language has several WALS entries, such as dialects, the entry with the most features is used.

    Args:
        location: The path or URL of the CSV file, or an empty string for no typology.
        treebanks: The treebanks whose languages are looked up.

    Returns:
        For each treebank, the value number by feature ID. It is empty if the file lacks the language.

    Raises:
        UsageError: The file is unreadable, lacks a required column or has a value out of range.
    """
    if not location:
        return [{} for _ in treebanks]
    entries_by_language = _read_wals_entries(location)
    typologies = []
    for treebank in treebanks:
        language = treebank.language or infer_treebank_language(treebank.train)
        entries = entries_by_language.get(language) or entries_by_language.get(
            normalize_language_code(_WALS_LANGUAGE_ALIASES.get(language, language)), {}
        )
        typologies.append(max(entries.values(), key=len, default={}))
        if not entries:
            _logger.warning(
                "%s has no word order features for language %s, so all are treated as unknown.",
                redact_secrets(location),
                language,
            )
    return typologies


def _read_wals_entries(location: str) -> dict[str | None, dict[str, dict[str, int]]]:
    """Returns the value numbers, keyed by language code, then WALS code, then feature ID."""
    entries: dict[str | None, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    with as_usage_error(f"cannot read typology {location}"), open_resource(location) as stream:
        reader = csv.DictReader(io.TextIOWrapper(stream, "utf-8-sig"))
        if not set(_REQUIRED_COLUMNS) <= set(reader.fieldnames or ()):
            raise UsageError(
                f"typology {location} must have a header with commas between the columns "
                f"{', '.join(_REQUIRED_COLUMNS)}"
            )
        for row in reader:
            wals_code, iso_code, feature_id, value = (row[column] for column in _REQUIRED_COLUMNS)
            if feature_id in WORD_ORDER_FEATURES:
                if not 1 <= int(value) <= MAX_FEATURE_VALUES:
                    raise UsageError(
                        f"typology {location}, line {reader.line_num}: value_number of {feature_id} "
                        f"must be between 1 and {MAX_FEATURE_VALUES}, got {value}"
                    )
                entries[normalize_language_code(iso_code)][wals_code][feature_id] = int(value)
    return entries
