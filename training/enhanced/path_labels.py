"""Collects the tree paths that enhanced arcs follow, and labels the ambiguous candidate arcs."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.corpus.empty_nodes import EMPTY_NODE_SEPARATOR
from combo_beam.model.enhanced.path_decoder import PathDecoder
from combo_beam.model.enhanced.tree_paths import PATH_SEPARATOR, UNKNOWN_PATH, CandidateArcs, TreePathTrie
from combo_beam.model.enhanced.trees import EDGE_DOWN, list_edge_names
from combo_beam.model.vocabulary import NO_ARC, Vocabulary
from combo_beam.training.enhanced.gold_graphs import GoldGraphs

_MAX_PATH_LENGTH = 5
_MIN_ARC_FRACTION = 0.04
"""A path is retained if at least this fraction of the word pairs that it connects have an arc."""
_MIN_TEMPLATE_FRACTION = 0.003
"""Templates below this fraction of a path's occurrences are dropped, so most paths need no classifier."""


class PathGoldGraphs(GoldGraphs):
    """Gold graphs for `PathDecoder`, which derives candidate arcs from paths in the basic tree."""

    def collect_label_templates(self) -> tuple[dict[str, dict[str, int]], dict[str, str]]:
        subtypes = self._collect_subtypes()
        path_names = self._collect_path_names()
        candidates = TreePathTrie(path_names, self._trees.label_names).find_candidate_arcs(self._trees)
        counts_by_path, total_counts = self._count_templates(
            self._iter_labeled_arcs(candidates), path_names, subtypes
        )
        pruned_counts = {
            name: _prune_templates(name, counts, total_counts) for name, counts in counts_by_path.items()
        }
        return {name: counts for name, counts in sorted(pruned_counts.items()) if counts}, subtypes

    def build_candidate_arcs(self, vocabulary: Vocabulary) -> Array:
        decoder = PathDecoder(vocabulary)
        candidates = decoder.path_trie.find_candidate_arcs(self._trees)
        ambiguous_indices = decoder.find_ambiguous_candidates(candidates)
        ambiguous_indices = ambiguous_indices[self._has_graph[candidates.words[ambiguous_indices]]]
        candidates = CandidateArcs(*(column[ambiguous_indices] for column in candidates))
        template_ids = self._encode_arc_labels(self._iter_labeled_arcs(candidates), vocabulary, unknown_id=-1)
        return np.stack([*candidates[:3], template_ids])[:, template_ids >= 0]

    def _iter_labeled_arcs(self, candidates: CandidateArcs) -> Iterator[tuple[int, int, str]]:
        mask = self._has_graph[candidates.words] & (candidates.path_ids != UNKNOWN_PATH)
        for word, head, path_id in zip(*(column[mask].tolist() for column in candidates[:3]), strict=True):
            yield word, path_id, self._arcs.get((word, head), NO_ARC)

    def _collect_path_names(self) -> list[str]:
        trees = self._trees
        heads = trees.heads.tolist()
        paths: set[tuple[int, ...]] = {
            (edge_id,) for edge_id in np.unique(trees.edge_ids[self._has_graph]).tolist()
        }
        paths |= {trees.find_path(word, head) for word, head in self._arcs if head not in (heads[word], word)}
        edge_names = list_edge_names(trees.label_names)
        return [
            PATH_SEPARATOR.join(edge_names[edge_id] for edge_id in path)
            for path in paths
            if len(path) <= _MAX_PATH_LENGTH
        ]


def _prune_templates(path_name: str, counts: Counter[str], total_counts: Counter[str]) -> dict[str, int]:
    """Returns a path's frequent templates by descending count, or none if the path rarely has an arc."""
    occurrence_count = counts.total()
    is_basic_arc = PATH_SEPARATOR not in path_name and not path_name.startswith(EDGE_DOWN)
    frequent_counts = {
        template: count
        for template, count in counts.most_common()
        if count >= _MIN_TEMPLATE_FRACTION * occurrence_count
        and (total_counts[template] > 1 or EMPTY_NODE_SEPARATOR in template)
    }
    arc_count = sum(count for template, count in frequent_counts.items() if template != NO_ARC)
    min_arc_count = 1 if is_basic_arc else _MIN_ARC_FRACTION * occurrence_count
    return frequent_counts if arc_count >= min_arc_count else {}
