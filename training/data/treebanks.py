"""Groups training and dev sentences into treebanks and reconstructs their raw text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from combo_beam.corpus.arrays import ceil_div
from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.records import PretokenizedSentence
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.model.multilingual.language_id import (
    detect_language,
    get_treebank_language,
    parse_treebank_name,
)
from combo_beam.training.recipe import Recipe

_PARAGRAPH_START = re.compile(r"^#\s*new(doc|par)\b", re.MULTILINE)


def group_paragraphs(sentences: Sequence[PretokenizedSentence]) -> list[list[PretokenizedSentence]]:
    """Splits `sentences` into paragraphs at each `# newdoc` or `# newpar` comment."""
    paragraphs: list[list[PretokenizedSentence]] = []
    for sentence in sentences:
        if not paragraphs or _PARAGRAPH_START.search(sentence.comments):
            paragraphs.append([])
        paragraphs[-1].append(sentence)
    return paragraphs


def reconstruct_raw_text(sentences: Sequence[PretokenizedSentence]) -> str:
    """Returns the texts of `sentences` joined with spaces, with a blank line between paragraphs."""
    return "\n\n".join(
        " ".join(sentence.text for sentence in paragraph) for paragraph in group_paragraphs(sentences)
    )


@dataclass(frozen=True)
class Treebank:
    """The training and dev sentences that share one set of annotation conventions."""

    language: str | None
    """The language code in multilingual training, and otherwise None."""
    train: Sequence[PretokenizedSentence]
    dev: Sequence[PretokenizedSentence]

    @cached_property
    def sentences(self) -> SentenceBatch:
        """The training sentences in columnar form."""
        return SentenceBatch.from_pretokenized(self.train).assign_sentence_ids()


def group_into_treebanks(
    train: Sequence[PretokenizedSentence], dev: Sequence[PretokenizedSentence], recipe: Recipe
) -> list[Treebank]:
    """Groups sentences by the treebank name in their file name if the recipe is multilingual.

    Args:
        train: The training sentences.
        dev: The dev sentences. Those beyond `recipe.dev_words` are moved to the training split.
        recipe: Supplies `multilingual` and `dev_words`.

    Returns:
        The treebanks sorted by name, or a single treebank for a monolingual recipe.

    Raises:
        UsageError: A file name has no treebank name where one is needed, or a treebank has no training data.
    """
    train_sources = {sentence.origin.source for sentence in train}
    sources = train_sources | {sentence.origin.source for sentence in dev}
    group_by_name = recipe.multilingual and (len(train_sources) > 1 or any(map(parse_treebank_name, sources)))
    names = {source: _require_treebank_name(source) if group_by_name else "" for source in sources}
    splits: dict[str, tuple[list[PretokenizedSentence], list[PretokenizedSentence]]] = {}
    for split_index, sentences in enumerate((train, dev)):
        for sentence in sentences:
            splits.setdefault(names[sentence.origin.source], ([], []))[split_index].append(sentence)
    treebanks = []
    for name, (train_split, dev_split) in sorted(splits.items()):
        surplus_count = len(dev_split) - _count_validation_sentences(dev_split, recipe.dev_words)
        train_sentences = train_split + dev_split[:surplus_count]
        if not train_sentences:
            raise UsageError(f"treebank {name} has only dev data; set dev_words to train on part of it")
        language = infer_treebank_language(train_sentences) if recipe.multilingual else None
        treebanks.append(Treebank(language=language, train=train_sentences, dev=dev_split[surplus_count:]))
    return treebanks


def infer_treebank_language(sentences: Sequence[PretokenizedSentence]) -> str:
    """Returns the language code of one treebank's `sentences`, from the file name or else from the text."""
    name = parse_treebank_name(sentences[0].origin.source)
    language = get_treebank_language(name) if name else None
    return language or detect_language([sentence.text for sentence in sentences])


def _require_treebank_name(source: str) -> str:
    name = parse_treebank_name(source)
    if name is None:
        raise UsageError(
            f"{source}: a multilingual recipe infers languages from file names such as de_gsd-ud-train.conllu"
        )
    return name


def _count_validation_sentences(dev: Sequence[PretokenizedSentence], dev_words: int | None) -> int:
    """Returns how many trailing sentences reach `dev_words` words, capped at half of `dev`; all if None."""
    if dev_words is None:
        return len(dev)
    cumulative_words = accumulate(len(sentence.starts) for sentence in reversed(dev))
    return min(1 + sum(total < dev_words for total in cumulative_words), ceil_div(len(dev), 2))
