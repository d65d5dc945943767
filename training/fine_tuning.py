"""Initializes a network from a base model whose vocabulary may differ from the new treebank's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from combo_beam.model.bundles.bundle import Bundle
from combo_beam.model.embeddings.characters import FIRST_CHARACTER_ID
from combo_beam.model.lemmatization.character_codec import FIRST_CHARACTER_CLASS
from combo_beam.model.network.combo import ComboNetwork
from combo_beam.model.vocabulary import get_layer_symbols


@torch.no_grad()
def inherit_weights(network: ComboNetwork, bundle: Bundle, base: Bundle) -> None:
    """Copies the weights of `base` into `network`, remapping vocabulary-indexed rows and columns.

    Args:
        network: The network to initialize in place. Weights of new symbols keep their initial values.
        bundle: The untrained bundle from which `network` was built.
        base: The trained bundle to copy from.
    """
    new_symbols = _collect_layer_symbols(bundle)
    base_symbols = _collect_layer_symbols(base)
    for name, tensor in network.state_dict().items():
        if name not in base.weights or name.endswith(("absent", "not_root")):
            continue
        base_tensor = torch.tensor(base.weights[name]).to(tensor)
        layer = name.rpartition(".")[0]
        is_input_layer = layer.endswith("_input.linear")
        if layer not in new_symbols or (is_input_layer and tensor.ndim == 1):
            tensor.copy_(base_tensor)
            continue
        base_index_by_symbol = {
            symbol: index for index, symbol in enumerate(base_symbols[layer]) if symbol is not None
        }
        new_indices = [
            index for index, symbol in enumerate(new_symbols[layer]) if symbol in base_index_by_symbol
        ]
        base_indices = [base_index_by_symbol[new_symbols[layer][index]] for index in new_indices]
        if is_input_layer:
            tensor.T[new_indices] = base_tensor.T[base_indices]
        else:
            tensor[new_indices] = base_tensor[base_indices]


def find_resized_output_layers(network: ComboNetwork, bundle: Bundle, base: Bundle) -> list[nn.Module]:
    """Returns the output layers of `network` for which `bundle` has classes that `base` lacks.

    Only the XPOS, FEATS and lemma heads are considered, because they have many rare classes. The other heads
    have few classes, and learn new ones quickly enough.
    """
    new_symbols = _collect_layer_symbols(bundle)
    base_symbols = _collect_layer_symbols(base)
    layers = [f"{head}.output" for head in ("xpos", "feats", "lemma") if head in bundle.signature.targets]
    return [
        network.get_submodule(layer)
        for layer in layers
        if set(new_symbols[layer]) - {None, *base_symbols[layer]}
    ]


def _collect_layer_symbols(bundle: Bundle) -> dict[str, Sequence[Any]]:
    """Maps each layer whose size depends on the vocabulary to the symbol at each index."""
    vocabulary = bundle.vocabulary
    characters = [*range(FIRST_CHARACTER_ID), *vocabulary.characters]
    symbols: dict[str, Sequence[Any]] = {
        "words.characters": characters,
        "lemma_input.characters": characters,
        "lemma.characters": [*range(FIRST_CHARACTER_ID + 1), *vocabulary.characters],
        **get_layer_symbols(vocabulary),
        **{f"{name}_input.linear": vocabulary.get_symbols(name) for name in ("upos", "xpos", "feats")},
    }
    if bundle.config.lemmatiser == "characters":
        symbols["lemma.output"] = [*range(FIRST_CHARACTER_CLASS), *vocabulary.characters]
    return symbols
