"""Labeled dependency trees as flat arrays, and the paths between their words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.model.jit import LazyJit

ROOT = -1
EDGE_UP, EDGE_DOWN = "^", "v"

# The graph differs from the tree around an elided predicate, so edge names record adjacency to an orphan.
_ORPHAN_SUFFIXES = ("", " over orphan", " beside orphan")


@dataclass(frozen=True)
class TreeBatch:
    """The basic trees of several sentences, concatenated without padding.

    Attributes:
        heads: int64 `[word_count]`, the index in the batch of each word's head, or ROOT.
        label_ids: Integer `[word_count]`, indices into `label_names`.
        label_names: The relation labels.
    """

    heads: Array
    label_ids: Array
    label_names: Sequence[str]

    def has_relation(self, *relations: str) -> Array:
        """Returns a bool mask `[word_count]` of the words with one of `relations`, ignoring subtypes."""
        return np.array([name.partition(":")[0] in relations for name in self.label_names])[self.label_ids]

    @cached_property
    def edge_ids(self) -> Array:
        """int64 `[word_count]`, each word's upward edge as an index into `list_edge_names(label_names)`.

        The downward edge to the word has the next index.
        """
        is_promoted = np.zeros(len(self.heads) + 1, bool)
        is_promoted[self.heads[self.has_relation("orphan")]] = True
        suffix_ids = np.where(is_promoted[:-1], 1, np.where(is_promoted[self.heads], 2, 0))
        return 2 * (self.label_ids * len(_ORPHAN_SUFFIXES) + suffix_ids)

    def find_path(self, word: int, head: int) -> tuple[int, ...]:
        """Returns the edge IDs of the path from `word` to `head`, which is in the same sentence or ROOT."""
        upward = self._list_ancestors(word)
        downward = self._list_ancestors(head)
        while upward and downward and upward[-1] == downward[-1]:
            del upward[-1], downward[-1]
        return (*self.edge_ids[upward].tolist(), *(self.edge_ids[downward[::-1]] + 1).tolist())

    def _list_ancestors(self, word: int) -> list[int]:
        """Returns `word` followed by its ancestors, excluding ROOT."""
        ancestors = []
        while word != ROOT:
            ancestors.append(word)
            word = self.heads[word]
        return ancestors


def list_edge_names(labels: Sequence[str]) -> list[str]:
    """Returns the names of all directed edges for the relation `labels`, in the order of their edge IDs."""
    return [
        direction + label + suffix
        for label in labels
        for suffix in _ORPHAN_SUFFIXES
        for direction in (EDGE_UP, EDGE_DOWN)
    ]


def to_flat_heads(heads: Array, lengths: Array) -> Array:
    """Converts CoNLL-U heads to indices in the batch.

    Args:
        heads: Integer `[word_count]`, the HEAD column, which is one-based with 0 for the root.
        lengths: Integer `[sentence_count]`, the word count of each sentence.

    Returns:
        int64 `[word_count]`, the index of each word's head, or ROOT.
    """
    return np.where(heads > 0, heads - 1 + np.repeat(np.cumsum(lengths) - lengths, lengths), ROOT)


@partial(LazyJit, max_interpreted_size=5_000)
def connect_graph(
    words: Array, heads: Array, is_tree_arc: Array, is_selected: Array, word_count: int
) -> None:
    """Selects additional tree arcs until every word is reachable from ROOT through selected arcs.

    Args:
        words: int64 `[arc_count]`, the dependent of each candidate arc.
        heads: int64 `[arc_count]`, the head of each candidate arc, or ROOT.
        is_tree_arc: bool `[arc_count]`, whether the arc is in the basic tree.
        is_selected: bool `[arc_count]`, whether the arc is in the graph. It is modified in place.
        word_count: The number of words.
    """
    # The arcs of each head form a linked list, which starts at `first_arc[head]`.
    links = np.full(word_count + 1 + len(words), -1)
    first_arc, next_arc = links[: word_count + 1], links[word_count + 1 :]
    for arc in range(len(words)):
        next_arc[arc] = first_arc[heads[arc]]
        first_arc[heads[arc]] = arc
    visited = np.full(word_count + 1, 0)
    visited[ROOT] = 1
    stack = np.full(word_count + 1, ROOT)
    stack_size = 1
    fallback_arcs = np.full(word_count, 0)
    fallback_count = 0
    while stack_size or fallback_count:
        if stack_size:
            stack_size -= 1
            arc = first_arc[stack[stack_size]]
        else:  # A tree arc is added only when the selected arcs reach no further word.
            fallback_count -= 1
            arc = fallback_arcs[fallback_count]
            if visited[words[arc]]:
                continue
            is_selected[arc] = True
            next_arc[arc] = -1
        while arc >= 0:
            if is_selected[arc] and not visited[words[arc]]:
                visited[words[arc]] = 1
                stack[stack_size] = words[arc]
                stack_size += 1
            elif is_tree_arc[arc] and not is_selected[arc]:
                fallback_arcs[fallback_count] = arc
                fallback_count += 1
            arc = next_arc[arc]
