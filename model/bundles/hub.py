"""Downloads bundles and weights into the Hugging Face cache, whose lock prevents duplicate downloads."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from combo_beam.corpus.errors import UsageError, as_usage_error, describe_error
from combo_beam.model.embeddings.transformer_spec import TransformerSpec

_WEIGHTS_FILE = "model.safetensors"
_REPOSITORY_PATTERN = re.compile(r"(\w[\w.-]*)/\w[\w.-]*(@[\w./-]+)?", re.ASCII)


class HubReference(NamedTuple):
    """The repository or directory, and the revision, of a transformer's weights."""

    source: str | None
    revision: str | None


def is_hub_repository(model: str) -> bool:
    """Returns whether `model` has the form `owner/name` or `owner/name@revision`.

    If `owner` exists in the working directory, `model` is a path, so a mistyped path causes no download.
    """
    match = _REPOSITORY_PATTERN.fullmatch(model)
    return match is not None and not Path(match[1]).exists()


def download_bundle(model: str, file_names: Sequence[str]) -> Path:
    """Downloads files of a bundle. Cached files are used without a network request.

    Args:
        model: A repository, as `owner/name` or `owner/name@revision`.
        file_names: The files to download. There must be at least one.

    Returns:
        The snapshot directory in the cache, whose name is the commit hash.

    Raises:
        UsageError: A file is not cached and cannot be downloaded.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, _, revision = model.partition("@")
    with as_usage_error(
        f"unknown model {model!r}: it is neither a directory nor an accessible Hugging Face repository"
    ):
        for name in file_names:
            cache_entry = try_to_load_from_cache(repository, name, revision=revision or None)
            if isinstance(cache_entry, str):
                path = cache_entry
            else:
                path = hf_hub_download(repository, name, revision=revision or None)
            directory = Path(path).parent
            revision = directory.name  # Pins the remaining files to the same commit.
    return directory


def is_downloaded(transformer: TransformerSpec | HubReference) -> bool:
    """Returns whether `transformer` has no external weights, or the cache has an entry for them."""
    return not transformer.source or _get_cache_entry(transformer) is not None


def download_weights(transformer: TransformerSpec | HubReference) -> Path | None:
    """Downloads a transformer's weights, unless they are cached or in a local directory.

    Args:
        transformer: The source and revision of the weights.

    Returns:
        The path of `model.safetensors`. None if the bundle contains the weights or the source lacks it.

    Raises:
        UsageError: The weights are not cached and cannot be downloaded.
    """
    if not transformer.source:
        return None
    if Path(transformer.source).is_dir() and not transformer.revision:
        path = Path(transformer.source, _WEIGHTS_FILE)
        return path if path.exists() else None
    from huggingface_hub import errors, hf_hub_download

    cache_entry = _get_cache_entry(transformer)
    if cache_entry is not None:
        return Path(cache_entry) if isinstance(cache_entry, str) else None
    try:
        return Path(hf_hub_download(transformer.source, _WEIGHTS_FILE, revision=transformer.revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # The HTTP client raises library-specific exception types.
        raise UsageError(
            f"this model needs {transformer.source}, which is not in the cache and cannot be downloaded. "
            "Run `combo-beam models fetch MODEL` on this machine with network access; or run "
            "`combo-beam models export MODEL DIRECTORY` on another machine, "
            f"and pass that directory as the model ({describe_error(error)})"
        ) from error


def _get_cache_entry(transformer: TransformerSpec | HubReference) -> object:
    """Returns the cached path, a sentinel if the file is known not to exist, or None for a cache miss."""
    from huggingface_hub import try_to_load_from_cache

    return try_to_load_from_cache(str(transformer.source), _WEIGHTS_FILE, revision=transformer.revision)
