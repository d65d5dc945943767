"""Collects a treebank's symbols, lemma dictionary and multiword tokens."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache

from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.model.config import NetworkConfig
from combo_beam.model.embeddings.characters import normalize_form, normalize_punctuation
from combo_beam.model.lemmatization.edit_scripts import COPY_SCRIPT, EditScript, compute_edit_script
from combo_beam.model.segmentation.multiword_tokens import make_multiword_key
from combo_beam.model.signature import TARGETS, ModelSignature
from combo_beam.model.vocabulary import Vocabulary
from combo_beam.training.data.segmentation_labels import SegmentedText
from combo_beam.training.enhanced.gold_graphs import GoldGraphs
from combo_beam.training.enhanced.path_labels import PathGoldGraphs
from combo_beam.training.enhanced.sequence_labels import SequenceGoldGraphs

GOLD_GRAPH_CLASSES: dict[str, type[GoldGraphs]] = {"routes": PathGoldGraphs, "sequence": SequenceGoldGraphs}
get_cached_edit_script = cache(compute_edit_script)


def build_vocabulary(
    treebank: SentenceBatch, text: SegmentedText | None, signature: ModelSignature, config: NetworkConfig
) -> Vocabulary:
    """Returns the vocabulary of one treebank.

    Args:
        treebank: The training sentences.
        text: Their segmentation labels, or None if the model has no segmenter.
        signature: Columns that are neither its features nor its targets are ignored.
        config: Selects the lemmatizer and the enhanced graph decoder.
    """
    unused_columns = set(TARGETS) - {*signature.features, *signature.targets}
    words = treebank.clear_columns(unused_columns).words.to_pydict()
    character_counts = Counter("".join(map(normalize_form, words["form"])))
    if "lemma" in signature.features or config.lemmatiser == "characters":
        character_counts |= Counter("".join(words["lemma"]))
    label_counts = Counter(zip(words["deprel"], (head == 0 for head in words["head"]), strict=True))
    root_label = next(
        (label for (label, is_root), _ in label_counts.most_common() if is_root and label != "_"), "root"
    )
    non_root_labels = {label for label, is_root in label_counts if not is_root} - {root_label, "_"}
    deprel = [root_label, *(sorted(non_root_labels) or ["dep"])]
    feats = defaultdict(set)
    for feats_string in set(words["feats"]):
        for category, value in parse_feats(feats_string).items():
            feats[category].add(value)

    lemma_entries = []
    if "lemma" in signature.targets and config.lemmatiser == "scripts":
        # A word before `goeswith` is skipped: it is a fragment that carries the whole word's lemma.
        next_labels = [*treebank.words["deprel"].to_pylist()[1:], ""]
        lemma_entries = [
            (f"{upos} {xpos}", form, lemma)
            for form, lemma, upos, xpos, next_label in zip(
                words["form"], words["lemma"], words["upos"], words["xpos"], next_labels, strict=True
            )
            if has_lemma(form, lemma) and next_label != "goeswith"
        ]
    most_frequent_lemmas = _select_most_frequent_values(
        ((tags, normalize_punctuation(form)), lemma) for tags, form, lemma in lemma_entries
    )
    lemmas: dict[str, dict[str, str]] = {}
    for (tags, form), lemma in most_frequent_lemmas.items():
        lemmas.setdefault(tags, {})[form] = "" if lemma == form else lemma
    lemma_scripts = _select_productive_scripts({(form, lemma) for _, form, lemma in lemma_entries})
    multiword_tokens = _select_most_frequent_values(
        (make_multiword_key(token), tuple(map(make_multiword_key, parts)))
        for token, parts in (text.multiword_tokens if text else [])
    )
    tree_paths, subtypes = (
        GOLD_GRAPH_CLASSES[config.grapher](treebank, deprel).collect_label_templates()
        if "deps" in signature.targets
        else ({}, {})
    )
    return Vocabulary(
        characters="".join(sorted(character for character, count in character_counts.items() if count > 1)),
        upos=sorted(set(words["upos"]) - {"_"}),
        xpos=sorted(set(words["xpos"]) - {"_"}),
        feats={category: sorted(feats[category]) for category in sorted(feats)},
        deprel=deprel,
        lemma_scripts=[list(script) for script in lemma_scripts],
        lemmas=lemmas,
        multiword_tokens={token: list(parts) for token, parts in multiword_tokens.items()},
        has_tokens_with_spaces=bool(text and text.has_spaced_tokens),
        tree_paths=tree_paths,
        subtypes=subtypes,
    )


def parse_feats(feats: str) -> dict[str, str]:
    """Returns the value of each category in the FEATS string `feats`."""
    return {} if feats == "_" else dict(feature.partition("=")[::2] for feature in feats.split("|"))


def has_lemma(form: str, lemma: str) -> bool:
    """Returns whether `lemma` is annotated. An underscore counts as a lemma only if `form` is one too."""
    return lemma != "_" or form == "_"


def _select_most_frequent_values[Key, Value](pairs: Iterable[tuple[Key, Value]]) -> dict[Key, Value]:
    values: dict[Key, Value] = {}
    for (key, value), _ in Counter(pairs).most_common():
        values.setdefault(key, value)
    return values


def _select_productive_scripts(form_lemma_pairs: set[tuple[str, str]]) -> list[EditScript]:
    """Returns the scripts that several forms share. The dictionary covers irregular forms and typos."""
    script_form_pairs = {
        (get_cached_edit_script(form, lemma), form.lower()) for form, lemma in form_lemma_pairs
    }
    counts = Counter(script for script, _ in script_form_pairs)
    return [
        COPY_SCRIPT,
        *sorted(script for script, count in counts.items() if count > 2 and script != COPY_SCRIPT),
    ]
