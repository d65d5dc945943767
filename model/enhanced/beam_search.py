"""Constrained beam search for the most probable head-tag sequence that encodes a valid graph.

A valid sequence starts with BEGIN_TAG, ends with END_TAG and has one BEGIN_TAG per word. Its heads are within
the sentence, and its graph is acyclic with exactly one root. Every word has a head, so every word is
reachable from the root.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.model.enhanced.head_tags import BEGIN_TAG, END_TAG, NEXT_WORD_CLASS, ROOT_TAG, classes_to_tags
from combo_beam.model.jit import LazyJit

MAX_HEADS_PER_WORD = 12

NextTagScorer = Callable[[Array, Array, Array], Array]
"""Maps each hypothesis's parent index in the previous beam, last tag and current word (each int64
`[batch, beam_width]`) to the logits of its next class (float `[batch, beam_width, 1 + max_length]`)."""


def run_beam_search(lengths: Array, score_next_tag: NextTagScorer, beam_width: int) -> list[list[int]]:
    """Decodes the head tags of a batch of sentences.

    Args:
        lengths: Integer `[batch]`, the word count of each sentence.
        score_next_tag: Runs one decoder step.
        beam_width: The number of hypotheses per sentence.

    Returns:
        The best valid tag sequence of each sentence.

    Raises:
        FloatingPointError: The logits of a step cannot be normalized, because they are not finite.
    """
    batch_size = len(lengths)
    max_length = int(lengths.max())
    rows = np.arange(batch_size)[:, None]
    ends = lengths[:, None]
    is_padding = np.arange(1 + max_length) > ends[:, None]
    tags = np.full((batch_size, beam_width, 1), BEGIN_TAG)
    words = np.zeros((batch_size, beam_width), np.int64)
    beam_scores = np.tile([0.0] + [-np.inf] * (beam_width - 1), (batch_size, 1))
    parents = np.zeros_like(words)
    # Scores never increase, so the search can stop once every top hypothesis is finished.
    while (words[:, 0] < lengths).any():
        logits = score_next_tag(parents, tags[:, :, -1], words)
        log_probabilities = _log_softmax(np.where(is_padding, -np.inf, logits))
        log_probabilities[words >= ends] = 0
        is_allowed = _compute_allowed_classes(tags, lengths, max_length)
        candidate_scores = np.where(is_allowed, beam_scores[..., None] + log_probabilities, -np.inf)
        candidate_scores = candidate_scores.reshape(batch_size, -1)
        top_indices = np.argsort(-candidate_scores, axis=1, kind="stable")[:, :beam_width]
        beam_scores = candidate_scores[rows, top_indices]
        parents, classes = np.divmod(top_indices, 1 + max_length)
        next_tags = classes_to_tags(classes, words[rows, parents])
        tags = np.concatenate([tags[rows, parents], next_tags[..., None]], 2)
        words = words[rows, parents] + (classes == NEXT_WORD_CLASS)
    return [
        [*best_tags[: np.flatnonzero(best_tags == BEGIN_TAG)[length]].tolist(), END_TAG]
        for best_tags, length in zip(tags[:, 0], lengths, strict=True)
    ]


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    if np.isnan(shifted).any():
        raise FloatingPointError("head tag scores contain NaN or infinity, expected finite values")
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@partial(LazyJit, max_interpreted_size=100_000)
def _compute_allowed_classes(tags: Array, lengths: Array, max_length: int) -> Array:
    """Returns bool `[batch, beam_width, 1 + max_length]`, the classes that can extend each hypothesis.

    The root word takes no other head, which guarantees that every hypothesis has a valid continuation.
    """
    allowed = np.full((*tags.shape[:2], 1 + max_length), False)
    # The arcs of each head form a linked list, which starts at `last_arcs[head]`.
    links = np.full((2, tags.shape[2]), 0)
    dependents, siblings = links[0], links[1]
    last_arcs = np.full(max_length, 0)
    stack = np.full(max_length, 0)
    for sentence in range(len(tags)):
        for beam_index in range(tags.shape[1]):
            hypothesis = tags[sentence, beam_index]
            mask = allowed[sentence, beam_index]
            length = lengths[sentence]
            word = -1
            head_count = 0
            has_root = False
            last_arcs[:] = -1
            for arc in range(len(hypothesis)):
                if hypothesis[arc] == BEGIN_TAG:
                    word += 1
                    head_count = 0
                elif word < length:
                    head_count += 1
                    has_root = has_root or hypothesis[arc] == ROOT_TAG
                    dependents[arc] = word
                    siblings[arc] = last_arcs[word + hypothesis[arc]]
                    last_arcs[word + hypothesis[arc]] = arc
            mask[NEXT_WORD_CLASS] = head_count > 0 or word >= length
            if word >= length or head_count >= MAX_HEADS_PER_WORD or hypothesis[-1] == ROOT_TAG:
                continue

            mask[1 : 1 + length] = True
            mask[1 + word] = False
            stack[0] = word
            stack_size = 1
            while stack_size:  # A descendant of the word cannot be its head, as that would create a cycle.
                stack_size -= 1
                arc = last_arcs[stack[stack_size]]
                while arc >= 0:
                    if mask[1 + dependents[arc]]:
                        mask[1 + dependents[arc]] = False
                        stack[stack_size] = dependents[arc]
                        stack_size += 1
                    arc = siblings[arc]
            for arc in range(len(hypothesis) - head_count, len(hypothesis)):
                mask[1 + word + hypothesis[arc]] = False
            mask[1 + word] = head_count == 0 and not has_root
    return allowed
