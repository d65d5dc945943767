"""Maximum spanning tree decoding of dependency trees with a single root."""

import math
from functools import partial

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.model.jit import LazyJit

_MAX_ABSOLUTE_SCORE = 1e7
_MASKED_SCORE = -1e30


def decode_trees(scores: Array, lengths: Array) -> tuple[Array, Array]:
    """Finds the highest-scoring tree with exactly one root for each sentence.

    Args:
        scores: Float `[batch, max_length, max_length]`, indexed by sentence, word and head. Positions are
            zero-based, and the diagonal contains the root scores.
        lengths: The sentence lengths, integer `[batch]`.

    Returns:
        `heads` (int64 `[batch, max_length]`, where the root is its own head) and `probabilities` (float32,
        same shape), the softmax probability of each selected head. Both are 0 at padding.

    Raises:
        FloatingPointError: A score outside the padding is NaN, or its absolute value is at least 1e7.
    """
    heads = np.zeros(scores.shape[:2], np.int64)
    probabilities = np.zeros(scores.shape[:2], np.float32)
    invalid_index = _decode_batch(
        np.ascontiguousarray(scores, np.float32), lengths.astype(np.int64), heads, probabilities
    )
    if invalid_index >= 0:
        raise FloatingPointError(f"arc scores contain NaN or exceed 1e7 (sentence index {invalid_index})")
    return heads, probabilities


def compute_head_probabilities(scores: Array, lengths: Array) -> Array:
    """Computes the softmax over each word's candidate heads, in float64 so that padding does not affect it.

    Args:
        scores: Float `[batch, max_length, max_length]`, indexed by sentence, word and head.
        lengths: The sentence lengths, integer `[batch]`.

    Returns:
        float32 with the shape of `scores`, and 0 for heads in the padding.
    """
    mask = np.arange(scores.shape[1]) < lengths[:, None, None]
    logits = np.where(mask, scores.astype(np.float64), _MASKED_SCORE)
    exp_logits = np.exp(logits - logits.max(-1, keepdims=True))
    return (exp_logits / exp_logits.sum(-1, keepdims=True)).astype(np.float32)


def _is_tree(heads: Array, length: int) -> bool:
    visited_from = np.zeros(length, np.int64)
    root_count = 0
    for start in range(length):
        word = start
        while visited_from[word] == 0:
            visited_from[word] = start + 1
            word = heads[word]
        if visited_from[word] == start + 1:
            if heads[word] != word:
                return False
            root_count += 1
    return root_count == 1


def _run_chu_liu_edmonds(scores: Array, length: int, heads: Array) -> None:
    """Writes the maximum spanning tree into `heads`, with Tarjan's quadratic-time variant of the algorithm.

    A node is a word or a contracted cycle. Root arcs are ignored until all words are contracted into one
    node, which then takes the only root arc.
    """
    max_node_count = 2 * length
    # For each node and head word: the score of the best arc into the node, and that arc's dependent.
    incoming_score = np.zeros((max_node_count, length), np.float64)
    incoming_dependent = np.zeros((max_node_count, length), np.int64)
    workspace = np.zeros((6, max_node_count), np.int64)
    node_of_word = workspace[0]
    parent = workspace[1]
    arc_head = workspace[2]
    arc_dependent = workspace[3]
    path = workspace[4]
    path_position = workspace[5]  # One-based, and 0 for a node that has not been visited.
    root_score = np.zeros(max_node_count, np.float64)
    arc_score = np.zeros(max_node_count, np.float64)
    root_dependent = np.zeros(max_node_count, np.int64)
    for word in range(length):
        node_of_word[word] = word
        root_dependent[word] = word
        root_score[word] = scores[word, word]
        for head in range(length):
            incoming_score[word, head] = scores[word, head]
            incoming_dependent[word, head] = word

    # Contraction: follow the best incoming arcs backward, and merge each cycle into a new node.
    node_count = length
    path_length = 0
    node = 0
    while True:
        path[path_length] = node
        path_length += 1
        path_position[node] = path_length
        best_head = -1
        for head in range(length):
            if node_of_word[head] != node and (
                best_head < 0 or incoming_score[node, head] > incoming_score[node, best_head]
            ):
                best_head = head
        if best_head < 0:
            break
        arc_head[node] = best_head
        arc_dependent[node] = incoming_dependent[node, best_head]
        arc_score[node] = incoming_score[node, best_head]
        node = node_of_word[best_head]
        if path_position[node]:
            cycle_start = path_position[node] - 1
            node = node_count
            node_count += 1
            root_score[node] = _MASKED_SCORE
            for position in range(cycle_start, path_length):
                child = path[position]
                parent[child] = node
                for head in range(length):
                    reduced_score = incoming_score[child, head] - arc_score[child]
                    if position == cycle_start or reduced_score > incoming_score[node, head]:
                        incoming_score[node, head] = reduced_score
                        incoming_dependent[node, head] = incoming_dependent[child, head]
                    if node_of_word[head] == child:
                        node_of_word[head] = node
                reduced_root_score = root_score[child] - arc_score[child]
                if reduced_root_score > root_score[node]:
                    root_score[node] = reduced_root_score
                    root_dependent[node] = root_dependent[child]
            path_length = cycle_start

    # Expansion, outermost node first: an arc into a node replaces the arcs of the nested nodes it enters.
    arc_head[node] = root_dependent[node]
    arc_dependent[node] = root_dependent[node]
    is_replaced = np.zeros(max_node_count, np.int64)
    for node in range(node_count - 1, -1, -1):
        if is_replaced[node] == 0:
            nested_node = arc_dependent[node]
            heads[nested_node] = arc_head[node]
            while nested_node != node:
                is_replaced[nested_node] = 1
                nested_node = parent[nested_node]


@partial(LazyJit, max_interpreted_size=100_000, helpers=(_is_tree, _run_chu_liu_edmonds))
def _decode_batch(scores: Array, lengths: Array, heads: Array, probabilities: Array) -> int:
    """Fills `heads` and `probabilities`. Returns the first sentence index with invalid scores, or -1."""
    for sentence in range(len(lengths)):
        length = lengths[sentence]
        sentence_scores = scores[sentence]
        sentence_heads = heads[sentence]
        for word in range(length):
            for head in range(length):
                if not abs(sentence_scores[word, head]) < _MAX_ABSOLUTE_SCORE:  # The negation catches NaN.
                    return sentence
                if sentence_scores[word, head] > sentence_scores[word, sentence_heads[word]]:
                    sentence_heads[word] = head
        if not _is_tree(sentence_heads, length):
            _run_chu_liu_edmonds(sentence_scores, length, sentence_heads)
        for word in range(length):
            denominator = 0.0
            for head in range(length):
                difference = sentence_scores[word, head] - sentence_scores[word, sentence_heads[word]]
                if difference > -12:
                    denominator += math.exp(np.float64(difference))
            probabilities[sentence, word] = 1 / denominator
    return -1
