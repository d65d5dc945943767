"""Inputs and outputs of the character CNN lemmatizer, which classifies each position of a padded form."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from combo_beam.corpus.arrays import Array, lengths_to_offsets
from combo_beam.corpus.unicode import normalize_nfc, split_words
from combo_beam.model.embeddings.characters import MAX_FORM_LENGTH, CharacterIndexer, to_code_points

STOP_CLASS, COPY_CLASS, FIRST_CHARACTER_CLASS = range(3)
_PAD = "\0"
_PADDING_LENGTH = 4
"""The maximum number of characters by which a lemma can be longer than its form."""


class LemmaCharacterCodec:
    """Converts between lemmas and per-position classes.

    COPY_CLASS copies the form's character at the same position, so out-of-vocabulary characters are
    preserved. The positions of a form are a begin marker, its characters, the padding and an end marker.

    Args:
        characters: The character vocabulary.
        layer_count: The number of convolution layers.
    """

    def __init__(self, characters: str, layer_count: int) -> None:
        self._indexer = CharacterIndexer(_PAD + characters, layer_count)
        self._code_points = to_code_points(2 * _PAD + characters)
        self._class_by_character = {
            character: class_id for class_id, character in enumerate(characters, FIRST_CHARACTER_CLASS)
        }

    def build_inputs(self, forms: Sequence[str], word_indices: Array) -> tuple[Array, Array, Array]:
        """Builds the inputs of the `lemma` stage.

        Args:
            forms: The word forms.
            word_indices: int64 `[len(forms)]`, the flat index of each form in the padded batch.

        Returns:
            The character IDs (int64 `[position_count]`), their convolution windows (int64
            `[layer_count, position_count, 3]`) and the word index of each position (`[position_count]`).
        """
        padded_forms = [_pad_form(form) for form in forms]
        character_ids, windows, _ = self._indexer(padded_forms)
        return character_ids, windows, np.repeat(word_indices, [len(form) + 2 for form in padded_forms])

    def encode_lemma(self, form: str, lemma: str | None, ignore_index: int) -> list[int]:
        """Encodes a lemma as training labels.

        Args:
            form: The word form.
            lemma: The gold lemma, or None if there is none.
            ignore_index: The label of the positions that are excluded from the loss: the begin marker,
                unknown characters and everything after STOP_CLASS.

        Returns:
            One label per position. All are `ignore_index` if `lemma` is None or either string is too long.
        """
        padded_form = _pad_form(form)
        if lemma is None or len(form) > MAX_FORM_LENGTH or len(lemma) > len(padded_form):
            return [ignore_index] * (len(padded_form) + 2)
        labels = [
            COPY_CLASS if target == source else self._class_by_character.get(target, ignore_index)
            for target, source in zip(lemma, padded_form, strict=False)
        ]
        return [ignore_index, *labels, STOP_CLASS] + [ignore_index] * (len(padded_form) - len(lemma))

    def decode_lemmas(self, forms: Sequence[str], classes: Array) -> list[str]:
        """Decodes predicted classes into lemmas.

        Args:
            forms: The forms that were passed to `build_inputs`.
            classes: Integer `[position_count]`, the predicted class of each position.

        Returns:
            One lemma per form. It is the form itself if the form is too long or the prediction is empty.
        """
        padded_forms = [f"{_PAD}{_pad_form(form)}{_PAD}" for form in forms]
        source_code_points = to_code_points("".join(padded_forms))
        code_points = np.where(classes == COPY_CLASS, source_code_points, self._code_points[classes])
        text = code_points.tobytes().decode("utf-32-le")
        offsets = lengths_to_offsets(list(map(len, padded_forms))).tolist()
        lemmas = []
        for form, (start, stop) in zip(forms, pairwise(offsets), strict=True):
            lemma = ""
            if len(form) <= MAX_FORM_LENGTH:
                lemma = " ".join(split_words(normalize_nfc(text[start + 1 : stop - 1].partition(_PAD)[0])))
            lemmas.append(lemma or form)
        return lemmas


def _pad_form(form: str) -> str:
    return form[:MAX_FORM_LENGTH] + _PAD * _PADDING_LENGTH
