"""Checks for JSON that is stored on disk, whose keys are a format and independent of Python names."""

from collections.abc import Collection, Mapping
from typing import Any

from combo_beam.corpus.errors import UsageError


def validate_keys(
    values: Mapping[str, Any],
    description: str,
    required: Collection[str],
    defaults: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Checks that a stored object has exactly the keys of its format.

    Args:
        values: The parsed JSON object.
        description: Names the object in error messages, such as "vocabulary.json".
        required: The keys that every release has written.
        defaults: The values of the keys that earlier releases did not write.

    Returns:
        `values`, with the default of each missing key.

    Raises:
        UsageError: A key is unknown, or a required key is missing.
    """
    defaults = defaults or {}
    if unknown_keys := [key for key in values if key not in required and key not in defaults]:
        raise UsageError(f"{description} has the unknown key {unknown_keys[0]!r}")
    if missing_keys := [key for key in required if key not in values]:
        raise UsageError(f"{description} lacks the key {missing_keys[0]!r}")
    return {**defaults, **values}


def check_format_version(version: int, latest_version: int, description: str) -> None:
    """Raises `UsageError` if `version` is above `latest_version`. `description` names the stored data."""
    if version > latest_version:
        raise UsageError(f"{description} has format {version}; this release reads up to {latest_version}")
