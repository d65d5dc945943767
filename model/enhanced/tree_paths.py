"""Generates candidate enhanced arcs: each word's tree head, and the endpoint of each known tree path."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.model.enhanced.trees import ROOT, TreeBatch, list_edge_names
from combo_beam.model.jit import LazyJit

UNKNOWN_PATH = -1
PATH_SEPARATOR = "\t"
_MAX_CANDIDATES_PER_WORD = 24


class CandidateArcs(NamedTuple):
    """Candidate arcs, sorted by word. Each word's tree arc is included, even if its path is unknown.

    Attributes:
        words: int64 `[arc_count]`, the index of the dependent.
        heads: int64 `[arc_count]`, the index of the head, or ROOT.
        path_ids: int64 `[arc_count]`, the index of the tree path, or UNKNOWN_PATH.
        is_tree_arc: bool `[arc_count]`, whether the arc is in the basic tree.
    """

    words: Array
    heads: Array
    path_ids: Array
    is_tree_arc: Array


class TreePathTrie:
    """A trie of tree paths, keyed by edge ID.

    Args:
        paths: The known paths. Each consists of edge names joined by PATH_SEPARATOR.
        labels: The relation labels of the basic trees.
    """

    def __init__(self, paths: Sequence[str], labels: Sequence[str]) -> None:
        edge_ids = {name: edge_id for edge_id, name in enumerate(list_edge_names(labels))}
        transitions: dict[tuple[int, int], int] = {}
        path_id_by_node = {}
        for path_id, path in enumerate(paths):
            node = 0
            for edge_name in path.split(PATH_SEPARATOR):
                node = transitions.setdefault((node, edge_ids[edge_name]), len(transitions) + 1)
            path_id_by_node[node] = path_id
        # No transition leads to the start node 0, so 0 also denotes a missing transition.
        self._transitions = np.zeros((len(transitions) + 1, len(edge_ids)), np.int32)
        for (node, edge_id), next_node in transitions.items():
            self._transitions[node, edge_id] = next_node
        self._path_ids = np.full(len(transitions) + 1, UNKNOWN_PATH)
        self._path_ids[list(path_id_by_node)] = list(path_id_by_node.values())

    def find_candidate_arcs(self, trees: TreeBatch) -> CandidateArcs:
        """Returns the candidate arcs of `trees`, at most `_MAX_CANDIDATES_PER_WORD` for each word."""
        capacity = 2 * len(trees.heads) + _MAX_CANDIDATES_PER_WORD
        while True:
            buffer = np.empty((3, capacity), np.int64)
            arc_count = _match_paths(trees.heads, trees.edge_ids, self._transitions, self._path_ids, buffer)
            if arc_count >= 0:
                break
            capacity *= 2
        words, heads, path_ids = buffer[:, :arc_count]
        return CandidateArcs(
            words=words, heads=heads, path_ids=path_ids, is_tree_arc=heads == trees.heads[words]
        )


@partial(LazyJit, max_interpreted_size=5_000)
def _match_paths(heads: Array, edge_ids: Array, transitions: Array, path_ids: Array, output: Array) -> int:
    """Writes the words, heads and path IDs of the candidates to the three rows of `output`.

    Returns the number of candidates, or -1 if `output` is too small.
    """
    size = len(heads) + 1
    first_child = np.full(size, -1)
    next_sibling = np.full(size, -1)
    word_stack = np.full(size, 0)
    node_stack = np.full(size, 0)
    for word in range(len(heads) - 1, -1, -1):
        next_sibling[word] = first_child[heads[word]]
        first_child[heads[word]] = word

    arc_count = 0
    for word in range(len(heads)):
        limit = arc_count + _MAX_CANDIDATES_PER_WORD
        if limit > output.shape[1]:
            return -1
        output[0, arc_count] = word
        output[1, arc_count] = heads[word]
        output[2, arc_count] = path_ids[transitions[0, edge_ids[word]]]
        arc_count += 1
        # Run a depth-first search from the word and from each ancestor, skipping the subtree just visited.
        ancestor = word
        visited_child = -1
        ancestor_node = 0
        while True:
            word_stack[0] = ancestor
            node_stack[0] = ancestor_node
            stack_size = 1
            while stack_size and arc_count < limit:
                stack_size -= 1
                candidate = word_stack[stack_size]
                node = node_stack[stack_size]
                if candidate != heads[word] and path_ids[node] != UNKNOWN_PATH:
                    output[0, arc_count] = word
                    output[1, arc_count] = candidate
                    output[2, arc_count] = path_ids[node]
                    arc_count += 1
                child = first_child[candidate] if candidate != ROOT else -1
                while child >= 0:
                    if child != visited_child and transitions[node, edge_ids[child] + 1]:
                        word_stack[stack_size] = child
                        node_stack[stack_size] = transitions[node, edge_ids[child] + 1]
                        stack_size += 1
                    child = next_sibling[child]
            if ancestor == ROOT or not transitions[ancestor_node, edge_ids[ancestor]]:
                break
            ancestor_node = transitions[ancestor_node, edge_ids[ancestor]]
            visited_child = ancestor
            ancestor = heads[ancestor]
    return arc_count
