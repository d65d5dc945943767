"""A bundle's description of its pretrained transformer, and the sliding windows for long sentences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from tokenizers import Tokenizer

from combo_beam.corpus.arrays import Array, lengths_to_offsets
from combo_beam.model.embeddings.characters import normalize_form

_MAX_SUBWORDS_PER_WORD = 16
_CALIBRATION_WINDOW_COUNT = 16
_CALIBRATION_WINDOW_SIZE = 14
_CALIBRATION_VOCABULARY_SIZE = 4000


class TokenWindows(NamedTuple):
    """Windows of subword tokens, including special tokens, concatenated without padding.

    Attributes:
        token_ids: int64 `[token_count]`.
        word_ids: int64 `[token_count]`, the index of the word that each token is pooled into. It equals the
            total word count for a token that is only context.
        offsets: int64 `[window_count + 1]`, the offset of each window.
    """

    token_ids: Array
    word_ids: Array
    offsets: Array


@dataclass(frozen=True)
class TransformerSpec:
    """The tokenizer, configuration and origin of a pretrained transformer.

    Attributes:
        tokenizer: The subword tokenizer.
        config: The `transformers` configuration, with the layer count reduced to the layers that are used.
        size: The hidden size.
        source: The Hugging Face repository with the weights, or None if the bundle contains all of them.
        revision: The revision of `source`.
        prefix_ids: The special tokens at the start of each window.
        suffix_ids: The special tokens at the end of each window.
        unknown_token_id: The token for a word that has no subwords.
        window_size: The maximum number of tokens in a window, excluding `prefix_ids` and `suffix_ids`.
    """

    tokenizer: Tokenizer
    config: dict[str, Any]
    size: int
    source: str | None
    revision: str | None
    prefix_ids: list[int]
    suffix_ids: list[int]
    unknown_token_id: int
    window_size: int

    def build_windows(self, sentences: Sequence[Sequence[str]]) -> TokenWindows:
        """Tokenizes `sentences`, each a sequence of forms, and returns windows that overlap by half.

        Each token is pooled from the window in which it is farthest from an edge.
        """
        ids_by_form = {form: self._tokenize_form(form) for form in set(chain.from_iterable(sentences))}
        ignore_index = sum(map(len, sentences))
        first_word = 0
        token_ids: list[int] = []
        word_ids: list[int] = []
        window_lengths = []
        for sentence in sentences:
            sentence_token_ids = [token_id for form in sentence for token_id in ids_by_form[form]]
            sentence_word_ids = [
                word for word, form in enumerate(sentence, first_word) for _ in ids_by_form[form]
            ]
            first_word += len(sentence)
            token_count = len(sentence_token_ids)
            width = min(self.window_size, token_count)
            starts = [*range(0, token_count - width, max(width // 2, 1)), token_count - width]
            pool_start = 0
            for next_index, start in enumerate(starts, 1):
                is_last = next_index == len(starts)
                pool_stop = token_count if is_last else (starts[next_index] + start + width) // 2
                token_ids += [*self.prefix_ids, *sentence_token_ids[start : start + width], *self.suffix_ids]
                word_ids += [ignore_index] * (len(self.prefix_ids) + pool_start - start)
                word_ids += sentence_word_ids[pool_start:pool_stop]
                word_ids += [ignore_index] * (start + width - pool_stop + len(self.suffix_ids))
                window_lengths.append(len(self.prefix_ids) + width + len(self.suffix_ids))
                pool_start = pool_stop
        return TokenWindows(np.array(token_ids), np.array(word_ids), lengths_to_offsets(window_lengths))

    def remove_source(self) -> Self:
        """Returns a copy with no `source` or `revision`, for a bundle that contains all the weights."""
        return replace(self, source=None, revision=None)

    def build_calibration_input(self) -> Array:
        """Returns a fixed synthetic input of frequent tokens, which exposes the activation outliers.

        The result is int64 `[window_count, window_length]` and includes the special tokens.
        """
        vocabulary_size = min(self.config["vocab_size"], _CALIBRATION_VOCABULARY_SIZE)
        token_count = _CALIBRATION_WINDOW_COUNT * min(self.window_size, _CALIBRATION_WINDOW_SIZE)
        token_ids = 1 + np.arange(token_count) * 7919 % (vocabulary_size - 1)
        windows = token_ids.reshape(_CALIBRATION_WINDOW_COUNT, -1)
        return np.array([[*self.prefix_ids, *window, *self.suffix_ids] for window in windows])

    def _tokenize_form(self, form: str) -> list[int]:
        # Byte-level vocabularies mark the start of a word with a leading space.
        token_ids = self.tokenizer.encode(" " + normalize_form(form), add_special_tokens=False).ids
        return token_ids[:_MAX_SUBWORDS_PER_WORD] or [self.unknown_token_id]
