"""Builds static embeddings from an encoder or a word vector file, and holds their table in training."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors
import torch
from tokenizers import Tokenizer, models, normalizers
from torch import Tensor, nn

from combo_beam.corpus.arrays import Array
from combo_beam.corpus.errors import UsageError
from combo_beam.model.embeddings.characters import normalize_form
from combo_beam.model.embeddings.static import STATIC_TABLE_SCALE, StaticVectors, quantize_table
from combo_beam.training.encoders.hub_files import fetch_encoder_file
from combo_beam.training.encoders.vector_formats import read_vectors
from combo_beam.training.recipe import VectorsRecipe

_TABLE_NAME_SUFFIXES = (
    "word_embeddings.weight",
    "wte.weight",
    "embed_tokens.weight",
    "tok_embeddings.weight",
    "shared.weight",
)
_UNKNOWN_WORD = "<unknown word>"


class StaticEmbeddingTable:
    """A dequantized static embedding table that can be fine-tuned.

    Args:
        vectors: The tokenizer and the int8 table.
        trainable: Whether the table receives gradients.
        device: The device of the table.
    """

    def __init__(self, vectors: StaticVectors, trainable: bool, device: torch.device) -> None:
        self._vectors = vectors
        table = torch.tensor(vectors.table, device=device) / STATIC_TABLE_SCALE
        self._table = nn.Parameter(table, requires_grad=trainable)

    def get_trainable_parameters(self) -> dict[str, nn.Parameter]:
        """Returns the table under its checkpoint name, or an empty dictionary if it is frozen."""
        return {"static_vectors": self._table} if self._table.requires_grad else {}

    def to_static_vectors(self) -> StaticVectors:
        """Returns the tokenizer with the current table, quantized for a bundle."""
        return replace(self._vectors, table=quantize_table(self._table.numpy(force=True)))

    def __call__(self, forms: Sequence[str]) -> Tensor:
        """Returns the mean subword embedding of each of the normalized `forms`: float32 `[forms, size]`."""
        token_ids, offsets = (
            torch.as_tensor(array, device=self._table.device) for array in self._vectors.tokenize_forms(forms)
        )
        return nn.functional.embedding_bag(token_ids, self._table, offsets, include_last_offset=True)


def build_static_vectors(recipe: VectorsRecipe, forms: Iterable[str]) -> StaticVectors:
    """Builds static embeddings from `recipe.file`, or else from the input embeddings of `recipe.encoder`.

    Args:
        recipe: The source of the vectors and the size to which they are reduced.
        forms: The word forms of the treebanks. An encoder's subwords in other scripts may be dropped.

    Returns:
        A tokenizer and its int8 embedding table.

    Raises:
        UsageError: The source cannot be read, or the encoder has no input embedding table.
    """
    if recipe.file:
        return _build_from_vector_file(recipe.file, recipe)
    tokenizer_config = json.loads(fetch_encoder_file(recipe, "tokenizer.json").path.read_bytes())
    tokenizer_config |= {"padding": None, "truncation": None}
    with safetensors.safe_open(fetch_encoder_file(recipe, "model.safetensors").path, "pt") as weights:
        table_names = [name for name in weights.keys() if name.endswith(_TABLE_NAME_SUFFIXES)]  # noqa: SIM118
        if not table_names:
            raise UsageError(
                f"encoder {recipe.encoder} has no input embedding table; expected a tensor whose name "
                f"ends with one of {', '.join(_TABLE_NAME_SUFFIXES)}"
            )
        table = weights.get_tensor(table_names[0])
        characters = set("".join(map(normalize_form, forms)))
        table = table[_prune_vocabulary(tokenizer_config, characters, len(table))]
    tokenizer = Tokenizer.from_str(json.dumps(tokenizer_config))
    return StaticVectors(tokenizer, _compress_table(table.float().numpy(), recipe.size))


def _compress_table(table: Array, component_count: int) -> Array:
    """Returns the leading principal components of the L2-normalized rows, whitened and quantized to int8."""
    table = table / np.maximum(np.linalg.norm(table, axis=1, keepdims=True), 1e-6)
    table -= table.mean(0)
    eigenvectors = np.linalg.eigh(table.T @ table).eigenvectors
    components = table @ eigenvectors[:, ::-1][:, :component_count]
    return quantize_table(components / np.maximum(components.std(0), 1e-6))


def _prune_vocabulary(tokenizer_config: dict[str, Any], characters: set[str], row_count: int) -> list[int]:
    """Removes other scripts' subwords from `tokenizer_config`, and returns the original IDs of the rest."""
    model = tokenizer_config["model"]
    # Only a Unigram vocabulary is a list. Other tokenizers have too many references to their subwords.
    if not isinstance(model["vocab"], list):
        return list(range(row_count))
    alphabet = characters | set("".join(characters).swapcase()) | set(map(chr, range(128))) | {"\u2581"}
    retained_ids = [
        token_id
        for token_id, (subword, _) in enumerate(model["vocab"])
        if token_id <= (model["unk_id"] or 0) or len(subword) == 1 or alphabet.issuperset(subword)
    ]
    model["vocab"] = [model["vocab"][token_id] for token_id in retained_ids]
    tokenizer_config |= {"added_tokens": [], "post_processor": None}
    return retained_ids


def _build_from_vector_file(path: str, recipe: VectorsRecipe) -> StaticVectors:
    words, table = read_vectors(path, recipe.words)
    row_index_by_form: dict[str, int] = {}
    for row_index, word in enumerate(words):
        if word:
            row_index_by_form.setdefault(normalize_form(word), row_index)
    table = _compress_table(table[list(row_index_by_form.values())], recipe.size)
    vocabulary = {form: token_id for token_id, form in enumerate([*row_index_by_form, _UNKNOWN_WORD])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, _UNKNOWN_WORD))
    is_uncased = sum(form.istitle() for form in row_index_by_form) <= len(row_index_by_form) / 1000
    if is_uncased:
        tokenizer.normalizer = normalizers.Lowercase()
    # The added zero row is the vector of the unknown word.
    return StaticVectors(tokenizer, np.pad(table, [(0, 1), (0, 0)]))
