"""The symbols that a network reads and predicts, and the layer rows that represent them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from combo_beam.corpus.arrays import Array

NO_ARC = ""


def get_layer_symbols(vocabulary: Vocabulary) -> dict[str, Sequence[Any]]:
    """Returns the symbol of each row of each layer that depends on `vocabulary`. None marks padding."""
    max_value_count = max(map(len, vocabulary.feats.values()), default=0)
    return {
        "lemma.output": list(map(tuple, vocabulary.lemma_scripts)),
        "feats.output": [
            symbol
            for category, values in vocabulary.feats.items()
            for symbol in (
                category,
                *((category, value) for value in values),
                *[None] * (max_value_count - len(values)),
            )
        ],
        "deps.routes": list(vocabulary.tree_paths),
        "deps.tags": vocabulary.upos,
        "deps.output": vocabulary.templates,
        **{f"{name}.output": getattr(vocabulary, name) for name in ("upos", "xpos", "deprel")},
    }


def find_layer_rows(shared_vocabulary: Vocabulary, language_vocabulary: Vocabulary) -> dict[str, Array]:
    """Finds the rows of the shared layers that represent one language's symbols.

    Args:
        shared_vocabulary: The vocabulary of the network.
        language_vocabulary: A vocabulary whose symbols are all in `shared_vocabulary`.

    Returns:
        By layer name, int64 `[language_row_count]` row indices. Padding maps to row 0.
    """
    language_symbols = get_layer_symbols(language_vocabulary)
    layer_rows = {}
    for layer, symbols in get_layer_symbols(shared_vocabulary).items():
        row_by_symbol = {symbol: row for row, symbol in enumerate(symbols)} | {None: 0}
        layer_rows[layer] = np.array([row_by_symbol[symbol] for symbol in language_symbols[layer]], np.int64)
    return layer_rows


@dataclass(frozen=True)
class Vocabulary:
    """The class labels and dictionaries that are extracted from a treebank."""

    characters: str
    upos: list[str]
    xpos: list[str]
    feats: dict[str, list[str]]
    """The values of each category. Class 0 is "not applicable", so value `i` is class `i + 1`."""
    deprel: list[str]
    """The dependency labels, with the root label first."""
    lemma_scripts: list[list[str]]
    lemmas: dict[str, dict[str, str]]
    """The lemmas by "UPOS XPOS" and form. An empty lemma means that the lemma equals the form."""
    multiword_tokens: dict[str, list[str]]
    has_tokens_with_spaces: bool
    """Whether a token may contain a space, as in Vietnamese."""
    tree_paths: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each tree path that enhanced arcs follow, the frequency of each label template and of `NO_ARC`."""
    subtypes: dict[str, str] = field(default_factory=dict)
    """The lexical subtype for each sequence of case markers or conjunctions."""
    lexicon: dict[str, list[str]] = field(default_factory=dict)
    """The known lemmas by UPOS, in addition to those in `lemmas`."""
    typology: dict[str, int] = field(default_factory=dict)
    """The language's value of each WALS feature that is known."""

    @cached_property
    def templates(self) -> list[str]:
        """The sorted label templates of enhanced arcs, with `NO_ARC` first."""
        return sorted({NO_ARC}.union(*self.tree_paths.values()))

    @cached_property
    def has_dotted_initials(self) -> bool:
        """Whether the treebank has tokens such as `J.`."""
        return any(
            f"{letter}." in lemma_by_form for lemma_by_form in self.lemmas.values() for letter in "ABJM"
        )

    def get_symbols(self, column: str) -> list[str]:
        """Returns the input symbols of `column`, which is upos, xpos, deprel or feats."""
        if column != "feats":
            return {"upos": self.upos, "xpos": self.xpos, "deprel": self.deprel}[column]
        return [
            format_feature(category, value) for category, values in self.feats.items() for value in values
        ]


def format_feature(category: str, value: str) -> str:
    """Returns `category=value`, or only `category` if `value` is empty, as CoNLL-X allows."""
    return f"{category}={value}" if value else category
