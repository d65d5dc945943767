"""Merges vocabularies for multilingual training and for fine-tuning."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from combo_beam.model.lemmatization.edit_scripts import COPY_SCRIPT
from combo_beam.model.vocabulary import Vocabulary

_MIN_FALLBACK_TREEBANK_FRACTION = 0.25
"""The fraction of treebanks that must use a feature or subtype for it to be predicted in unseen languages."""


def build_multilingual_vocabulary(vocabularies: Sequence[Vocabulary]) -> Vocabulary:
    """Returns the union of the classes in `vocabularies`, without lemma or multiword dictionaries."""
    tree_paths: dict[str, Counter[str]] = defaultdict(Counter)
    for path, counts in chain.from_iterable(vocabulary.tree_paths.items() for vocabulary in vocabularies):
        tree_paths[path].update(counts)
    scripts = {tuple(script) for vocabulary in vocabularies for script in vocabulary.lemma_scripts}
    return replace(
        _merge_frequent_classes(vocabularies, 1),
        characters="".join(
            sorted({character for vocabulary in vocabularies for character in vocabulary.characters})
        ),
        xpos=sorted({tag for vocabulary in vocabularies for tag in vocabulary.xpos}),
        lemma_scripts=sorted(map(list, scripts)),
        tree_paths={path: dict(counts) for path, counts in sorted(tree_paths.items())},
    )


def build_fallback_vocabulary(vocabularies: Sequence[Vocabulary]) -> Vocabulary:
    """Returns the classes that are frequent across `vocabularies`, for languages not seen in training."""
    return _merge_frequent_classes(vocabularies, _MIN_FALLBACK_TREEBANK_FRACTION * len(vocabularies))


def _merge_frequent_classes(vocabularies: Sequence[Vocabulary], min_treebank_count: float) -> Vocabulary:
    feature_counts = Counter(
        (category, value)
        for vocabulary in vocabularies
        for category, values in vocabulary.feats.items()
        for value in values
    )
    feats: dict[str, list[str]] = {}
    for (category, value), count in sorted(feature_counts.items()):
        if count >= min_treebank_count:
            feats.setdefault(category, []).append(value)
    label_counts = Counter(label for vocabulary in vocabularies for label in vocabulary.deprel[1:])
    return Vocabulary(
        characters="",
        upos=sorted({tag for vocabulary in vocabularies for tag in vocabulary.upos}),
        xpos=[],
        feats=feats,
        deprel=[
            vocabularies[0].deprel[0],
            *sorted(
                name for name, count in label_counts.items() if count >= min_treebank_count or ":" not in name
            ),
        ],
        lemma_scripts=[list(COPY_SCRIPT)],
        lemmas={},
        multiword_tokens={},
        has_tokens_with_spaces=False,
    )


def merge_vocabularies(base: Vocabulary, new: Vocabulary) -> Vocabulary:
    """Returns the union of `base` and `new` for fine-tuning. Entries of `new` take precedence."""

    def merge_symbols(base_symbols: Sequence[Any], new_symbols: Sequence[Any]) -> list[Any]:
        return [
            *new_symbols,
            *(symbol for symbol in base_symbols if symbol not in new_symbols and symbol != "_"),
        ]

    return replace(
        new,
        characters="".join(merge_symbols(base.characters, new.characters)),
        upos=merge_symbols(base.upos, new.upos),
        xpos=merge_symbols(base.xpos, new.xpos),
        deprel=merge_symbols(base.deprel, new.deprel),
        feats={
            key: sorted({*base.feats.get(key, []), *new.feats.get(key, [])})
            for key in sorted(base.feats | new.feats)
        },
        lemma_scripts=merge_symbols(base.lemma_scripts, new.lemma_scripts),
        lemmas={
            tags: base.lemmas.get(tags, {}) | new.lemmas.get(tags, {}) for tags in base.lemmas | new.lemmas
        },
        multiword_tokens=base.multiword_tokens | new.multiword_tokens,
        tree_paths=base.tree_paths | new.tree_paths,
        lexicon=base.lexicon,
        subtypes=base.subtypes | new.subtypes,
    )
