"""Resolves a model name to the location of its bundle, and defines the bundle's file names."""

import json
from collections.abc import Container
from pathlib import Path

from combo_beam.corpus.errors import as_usage_error
from combo_beam.corpus.io.locations import Location
from combo_beam.model.bundles.hub import download_bundle, is_hub_repository

SHIPPED_MODELS_DIRECTORY = Path(__file__).parents[1] / "weights"
MANIFEST_FILE = "bundle.json"
NETWORK_FILE = "network.json"
VOCABULARY_FILE = "vocabulary.json"
TOKENIZER_FILE = "tokenizer.json"
WEIGHTS_FILE = "weights.safetensors"
BUNDLE_FILE_NAMES = (NETWORK_FILE, VOCABULARY_FILE, TOKENIZER_FILE, WEIGHTS_FILE)
COMPRESSED_SUFFIX = ".zst"
"""The suffix of a JSON file that is large enough to be stored compressed."""


def list_shipped_models() -> list[str]:
    """Returns the sorted names of the models that are installed with the package."""
    return sorted(manifest.parent.name for manifest in SHIPPED_MODELS_DIRECTORY.glob(f"*/{MANIFEST_FILE}"))


def resolve_model_address(model: str) -> str:
    """Resolves a model to an address that does not depend on the working directory.

    Args:
        model: A shipped name, a path, a URL, or a Hugging Face repository, which is downloaded.

    Returns:
        The shipped name, an absolute path, a URL without credentials, or `owner/name@commit`.

    Raises:
        UsageError: The URL is invalid, or the repository cannot be downloaded.
    """
    if is_hub_repository(model):
        return f"{model.partition('@')[0]}@{_download_repository(model).name}"
    return model if model in list_shipped_models() else Location.parse(model).url


def is_location_independent(model: str) -> bool:
    """Returns whether `model` is a shipped name or a repository, which is valid on any machine."""
    return model in list_shipped_models() or is_hub_repository(model)


def resolve_bundle_location(model: str) -> Location:
    """Returns the directory of `model`: a shipped name, a path, a URL or a repository, which it downloads.

    Raises:
        UsageError: The URL is invalid, or the repository cannot be downloaded.
    """
    if is_hub_repository(model):
        return Location.parse(_download_repository(model))
    return Location.parse(SHIPPED_MODELS_DIRECTORY / model if model in list_shipped_models() else model)


def list_stored_names(manifest_names: Container[str]) -> list[str]:
    """Returns `BUNDLE_FILE_NAMES`, with `COMPRESSED_SUFFIX` on those that have it in `manifest_names`."""
    return [
        name + COMPRESSED_SUFFIX if name + COMPRESSED_SUFFIX in manifest_names else name
        for name in BUNDLE_FILE_NAMES
    ]


def _download_repository(model: str) -> Path:
    directory = download_bundle(model, [MANIFEST_FILE])
    with as_usage_error(f"model {model} is corrupt or unreadable"):
        file_names = list_stored_names(json.loads((directory / MANIFEST_FILE).read_bytes())["sha256"])
    return download_bundle(f"{model.partition('@')[0]}@{directory.name}", file_names)
