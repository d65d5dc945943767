"""Converts a treebank's text to the segmenter's training data: pre-tokens and their boundary labels."""

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np
import regex
from tokenizers import Tokenizer

from combo_beam.corpus.arrays import Array, lengths_to_offsets
from combo_beam.corpus.errors import UsageError
from combo_beam.corpus.records import PretokenizedSentence
from combo_beam.model.segmentation.pretokenizer import (
    NO_GAP,
    SPACE_GAP,
    SUBWORD_END,
    UNSPACED_SCRIPTS,
    pretokenize_paragraphs,
)
from combo_beam.training.data.treebanks import group_paragraphs

_TOKEN_END, _SENTENCE_END, _MULTIWORD_END = range(3)
_ATTACHES_LEFT = regex.compile(r"[\p{Pe}\p{Pf}\p{Terminal_Punctuation}%\u2026\"']")
_ATTACHES_RIGHT = regex.compile(r"[\p{Ps}\p{Pi}\u00a1\u00bf\"']")
_FULL_WIDTH = regex.compile(r"[\u3000-\u303f\u30fc\uff00-\uffef]")
_UNSPACED = regex.compile(rf"[{UNSPACED_SCRIPTS}]|{_FULL_WIDTH.pattern}")


class SegmentedText:
    """The pre-tokens of the sentences whose forms match their text, with gold boundary labels.

    Args:
        sentences: The gold sentences.
        tokenizer: If not None, the gap IDs also mark its subword boundaries.

    Raises:
        UsageError: No sentence has forms that match its `# text` comment.
    """

    def __init__(self, sentences: Sequence[PretokenizedSentence], tokenizer: Tokenizer | None) -> None:
        paragraphs = [
            [sentence for sentence in paragraph if min(sentence.starts) >= 0]
            for paragraph in group_paragraphs(sentences)
        ]
        aligned_sentences = [sentence for paragraph in paragraphs for sentence in paragraph]
        if not aligned_sentences:
            raise UsageError(
                f"{sentences[0].origin.source}, line {sentences[0].line}: "
                "token forms do not match the '# text' comment in any sentence"
            )
        texts = [sentence.text for sentence in aligned_sentences]
        pretokens = pretokenize_paragraphs(texts)
        self.types = pretokens.types
        self.type_ids = pretokens.type_ids
        self.offsets = pretokens.paragraph_offsets
        paragraph_offsets = lengths_to_offsets([len(paragraph) for paragraph in paragraphs if paragraph])
        self.is_paragraph_end = np.zeros(len(aligned_sentences), bool)
        self.is_paragraph_end[paragraph_offsets[1:] - 1] = True

        self.multiword_tokens: list[tuple[str, Sequence[str]]] = []
        """The surface form and the words of each multiword token."""
        self.gaps = pretokens.gap_ids
        self.space_drop_probabilities = np.zeros(len(self.gaps), np.float32)
        """The probability that a sample omits the space after each pre-token."""
        self.labels = np.zeros((len(self.gaps), 3), bool)
        """Whether each pre-token ends a token, a sentence and a multiword token."""
        for sentence, (start, stop) in zip(aligned_sentences, pairwise(self.offsets), strict=True):
            self._label_boundaries(sentence, pretokens.end_offsets[start:stop], self.labels[start:stop])
            # Where the space between sentences is optional, real text occurs both with and without it.
            is_space_optional = "SpaceAfter=No" in sentence.columns[8][-1] or _FULL_WIDTH.match(
                sentence.text[-1]
            )
            self.gaps[stop - 1] = SPACE_GAP
            self.space_drop_probabilities[stop - 1] = 0.5 if is_space_optional else 0

        forms = [form for sentence in aligned_sentences for form in sentence.columns[0]]
        self.has_spaced_tokens = sum(" " in form for form in forms) > len(forms) / 2000
        if not self.has_spaced_tokens:
            self.labels[self.gaps != NO_GAP, _TOKEN_END] = 1
        for _, group in groupby(
            range(len(aligned_sentences)), lambda index: aligned_sentences[index].origin.source
        ):
            indices = list(group)
            self._infer_space_drop_probabilities(
                slice(self.offsets[indices[0]], self.offsets[indices[-1] + 1])
            )
        self.dropped_space_gap = SUBWORD_END if tokenizer else NO_GAP
        if tokenizer:
            self.gaps[pretokens.find_subword_boundaries(texts, tokenizer)] = SUBWORD_END

    def _label_boundaries(self, sentence: PretokenizedSentence, pretoken_ends: Array, labels: Array) -> None:
        """Fills `labels`. Tokens split inside a pre-token, like `do` and `n't`, form one multiword token."""
        last_pretokens = (
            np.searchsorted(pretoken_ends, sentence.ends).clip(max=len(pretoken_ends) - 1).tolist()
        )
        ends_pretoken = (pretoken_ends[last_pretokens] == sentence.ends).tolist()
        first_word = 0
        for word, pretoken in enumerate(last_pretokens):
            if word + 1 < len(ends_pretoken) and (
                not ends_pretoken[word] or sentence.ends[word + 1] == sentence.ends[word]
            ):
                continue
            labels[pretoken, _TOKEN_END] = 1
            if word > first_word:
                labels[pretoken, _MULTIWORD_END] = 1
                token = sentence.text[sentence.starts[first_word] : sentence.ends[word]]
                self.multiword_tokens.append((token, sentence.columns[0][first_word : word + 1]))
            first_word = word + 1
        labels[-1, [_TOKEN_END, _SENTENCE_END]] = 1

    def _infer_space_drop_probabilities(self, file_span: slice) -> None:
        """Infers spacing from character classes for a file with a space after every token, as in CoNLL-X."""
        ends_token = self.labels[file_span, _TOKEN_END]
        if (ends_token & (self.gaps[file_span] == NO_GAP)).any():
            return
        attaches_left, attaches_right, is_unspaced = (
            np.array([pattern.match(text) is not None for text in self.types])[self.type_ids[file_span]]
            for pattern in (_ATTACHES_LEFT, _ATTACHES_RIGHT, _UNSPACED)
        )
        attach_probabilities = np.where(attaches_left & attaches_right, 0.5, 0.9)
        after_opening = np.where(attaches_right, attach_probabilities, 0)
        before_closing = np.roll(np.where(attaches_left, attach_probabilities, 0), -1)
        between_unspaced = np.where(is_unspaced & np.roll(is_unspaced, -1), 0.95, 0)
        probabilities = np.maximum.reduce([after_opening, before_closing, between_unspaced])
        self.space_drop_probabilities[file_span] = np.where(ends_token, probabilities, 0)
