"""Saves and loads bundles: versioned JSON and safetensors, with checksums."""

import hashlib
import json
from collections.abc import Mapping
from compression import zstd
from typing import Any

import safetensors.numpy
from tokenizers import Tokenizer

from combo_beam.corpus.credentials import redact_values
from combo_beam.corpus.errors import UsageError, as_usage_error
from combo_beam.corpus.io.locations import Location
from combo_beam.corpus.io.storage import Storage
from combo_beam.corpus.stored_json import check_format_version
from combo_beam.model.bundles.bundle import Bundle, BundleFiles
from combo_beam.model.bundles.migration import FORMAT_VERSION, upgrade_to_latest_format
from combo_beam.model.bundles.resolution import (
    COMPRESSED_SUFFIX,
    MANIFEST_FILE,
    NETWORK_FILE,
    TOKENIZER_FILE,
    VOCABULARY_FILE,
    WEIGHTS_FILE,
    list_shipped_models,
    list_stored_names,
    resolve_bundle_location,
)
from combo_beam.model.bundles.serialization import (
    calibration_from_json,
    config_from_json,
    hub_reference_from_json,
    network_to_json,
    signature_from_json,
    traced_graph_from_json,
    transformer_from_json,
    validate_network_json,
    vocabularies_from_json,
    vocabularies_to_json,
)
from combo_beam.model.embeddings.static import StaticVectors
from combo_beam.model.embeddings.transformer_spec import TransformerSpec

STAGING_DIRECTORY = ".staging"
"""Contains the files of a save in progress, named by their checksums."""
_MIN_BYTES_TO_COMPRESS = 2_000_000
_STATIC_TABLE_KEY = "static_vectors"
_TRANSFORMER_KEY_PREFIX = "transformer."


def save_bundle(bundle: Bundle, directory: str) -> None:
    """Writes a bundle. If it replaces one, an interruption leaves either the old or the new bundle loadable.

    Args:
        bundle: The bundle to write. Credentials in its metadata are redacted.
        directory: The destination, as a path or an fsspec URL.

    Raises:
        StorageError: A file cannot be written.
    """
    weights = dict(bundle.weights)
    for name, values in bundle.transformer_weights.items():
        weights[_TRANSFORMER_KEY_PREFIX + name] = values
    pretrained = bundle.pretrained
    if isinstance(pretrained, StaticVectors):
        weights[_STATIC_TABLE_KEY] = pretrained.table
    contents = {
        NETWORK_FILE: _encode_compact_json(network_to_json(bundle)),
        VOCABULARY_FILE: _encode_compact_json(vocabularies_to_json(bundle)),
        TOKENIZER_FILE: pretrained.tokenizer.to_str().encode() if pretrained else b"null",
        WEIGHTS_FILE: safetensors.numpy.save(weights),
    }
    files = dict(_compress_if_large(name, content) for name, content in contents.items())
    manifest = {
        "format_version": FORMAT_VERSION,
        **redact_values(bundle.metadata),
        "sha256": _compute_digests(files),
    }
    _write_files(Storage(Location.parse(directory)), files, manifest)


def _write_files(storage: Storage, files: Mapping[str, bytes], manifest: Mapping[str, Any]) -> None:
    """Commits by replacing the manifest. Until the staged files are moved, readers find them by checksum."""
    staged_names = {name: f"{STAGING_DIRECTORY}/{manifest['sha256'][name]}" for name in files}
    is_replacing = storage.is_file(MANIFEST_FILE)
    for name, content in files.items():
        storage.put(staged_names[name] if is_replacing else name, content, STAGING_DIRECTORY)
    storage.put(MANIFEST_FILE, (json.dumps(manifest, indent=2) + "\n").encode(), STAGING_DIRECTORY)
    if is_replacing:
        for name in files:
            storage.move(staged_names[name], name)
            # The old bundle may have stored this file with the other compression setting.
            is_compressed = name.endswith(COMPRESSED_SUFFIX)
            storage.remove(
                name.removesuffix(COMPRESSED_SUFFIX) if is_compressed else name + COMPRESSED_SUFFIX
            )
    storage.remove_tree(STAGING_DIRECTORY)


def _read_file(storage: Storage, name: str, digest: str) -> bytes | None:
    """Returns the content of `name` or of its staged copy, whichever has the checksum `digest`, or None."""
    for candidate in (name, f"{STAGING_DIRECTORY}/{digest}"):
        content = storage.read(candidate)
        if content is not None and hashlib.sha256(content).hexdigest() == digest:
            return content
    return None


def _compress_if_large(name: str, content: bytes) -> tuple[str, bytes]:
    """Returns the name and the content to store. Only JSON files are compressed."""
    if name == WEIGHTS_FILE or len(content) < _MIN_BYTES_TO_COMPRESS:
        return name, content
    return name + COMPRESSED_SUFFIX, zstd.compress(content, level=16)


def load_bundle(model: str) -> Bundle:
    """Reads and parses the bundle of `model`. `read_bundle` documents the argument and the exceptions."""
    return deserialize_bundle(read_bundle(model))


def deserialize_bundle(files: BundleFiles) -> Bundle:
    """Parses the `files` that `read_bundle` returned. Raises `UsageError` for an unknown or missing key."""
    network = json.loads(_decompress_file(files.contents, NETWORK_FILE))
    stored_vocabulary = json.loads(_decompress_file(files.contents, VOCABULARY_FILE))
    upgrade_to_latest_format(files.format_version, network, stored_vocabulary)
    source = f"{NETWORK_FILE} of model {files.display_name}"
    network = validate_network_json(network, source)
    vocabulary, language_vocabularies = vocabularies_from_json(
        stored_vocabulary, f"{VOCABULARY_FILE} of model {files.display_name}"
    )
    weights = safetensors.numpy.load(files.contents[WEIGHTS_FILE])
    tokenizer_json = _decompress_file(files.contents, TOKENIZER_FILE)
    pretrained: StaticVectors | TransformerSpec | None = None
    if network["transformer"]:
        pretrained = transformer_from_json(
            network["transformer"], Tokenizer.from_buffer(tokenizer_json), source
        )
    if _STATIC_TABLE_KEY in weights:
        pretrained = StaticVectors(Tokenizer.from_buffer(tokenizer_json), weights.pop(_STATIC_TABLE_KEY))
    transformer_weights = {
        name.removeprefix(_TRANSFORMER_KEY_PREFIX): weights.pop(name)
        for name in list(weights)
        if name.startswith(_TRANSFORMER_KEY_PREFIX)
    }
    return Bundle(
        config=config_from_json(network["config"], source),
        signature=files.signature,
        vocabulary=vocabulary,
        pretrained=pretrained,
        weights=weights,
        traced_graphs={
            stage: traced_graph_from_json(graph, stage, source)
            for stage, graph in network["programs"].items()
        },
        transformer_weights=transformer_weights,
        calibration=calibration_from_json(network["calibration"], source),
        metadata=files.metadata,
        fingerprint=files.fingerprint,
        language_vocabularies=language_vocabularies,
    )


def read_bundle(model: str) -> BundleFiles:
    """Reads a bundle's files and verifies their checksums, without parsing the vocabulary and the weights.

    Args:
        model: A shipped name, a directory, an fsspec URL or a Hugging Face repository.

    Returns:
        The files, with the manifest's metadata and the fingerprint.

    Raises:
        UsageError: The model does not exist, is corrupt, or has a newer format.
        StorageError: A transient storage error persisted through all retries.
    """
    storage = Storage(resolve_bundle_location(model))
    display_name = storage.root.url if "://" in model else model
    with as_usage_error(f"model {display_name} is corrupt or unreadable"):
        manifest = storage.read(MANIFEST_FILE)
        if manifest is None:
            shipped_names = ", ".join(list_shipped_models())
            raise UsageError(
                f"unknown model {display_name!r}: expected a shipped model ({shipped_names}) "
                f"or a directory that contains {MANIFEST_FILE}"
            )
        metadata = json.loads(manifest)
        version = metadata.pop("format_version")
        check_format_version(version, FORMAT_VERSION, f"model {display_name}")
        manifest_digests = metadata.pop("sha256")
        digests = {name: manifest_digests[name] for name in list_stored_names(manifest_digests)}
        contents = {}
        for name, digest in digests.items():
            content = _read_file(storage, name, digest)
            if content is None:
                raise UsageError(
                    f"model {display_name} is corrupt: {name} does not match its checksum, or is missing"
                )
            contents[name] = content
    network = json.loads(_decompress_file(contents, NETWORK_FILE))
    # The vocabulary is large, so only `deserialize_bundle` parses it.
    upgrade_to_latest_format(version, network, vocabulary={})
    source = f"{NETWORK_FILE} of model {display_name}"
    network = validate_network_json(network, source)
    return BundleFiles(
        display_name=display_name,
        format_version=version,
        metadata=metadata,
        contents=contents,
        fingerprint=hashlib.sha256(_encode_compact_json(digests)).hexdigest()[:16],
        signature=signature_from_json(network["task"], source),
        is_multilingual=network["multilingual"],
        hub_reference=hub_reference_from_json(network["transformer"], source)
        if network["transformer"]
        else None,
    )


def _decompress_file(files: Mapping[str, bytes], name: str) -> bytes:
    """Returns the uncompressed content of `name`, whether or not it is stored compressed."""
    return files[name] if name in files else zstd.decompress(files[name + COMPRESSED_SUFFIX])


def _compute_digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def _encode_compact_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
