"""Decodes enhanced graphs from the tree paths and label templates that occurred in the treebank."""

from collections.abc import Callable

import numpy as np

from combo_beam.corpus.arrays import Array
from combo_beam.model.config import MASKED_LOGIT
from combo_beam.model.enhanced.label_templates import compute_template_log_priors
from combo_beam.model.enhanced.tree_paths import UNKNOWN_PATH, CandidateArcs, TreePathTrie
from combo_beam.model.enhanced.trees import TreeBatch, connect_graph
from combo_beam.model.vocabulary import Vocabulary


class PathDecoder:
    """Selects and labels enhanced arcs among the candidates that known tree paths produce.

    Args:
        vocabulary: Provides the template counts of each tree path.

    Attributes:
        path_trie: Finds the candidate arcs.
        log_priors: float32 `[path_count, template_count]`. Template 0 is NO_ARC.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.path_trie = TreePathTrie(list(vocabulary.tree_paths), vocabulary.deprel)
        self.log_priors = compute_template_log_priors(vocabulary)
        self._default_template_ids = self.log_priors[:, 1:].argmax(1) + 1
        # UNKNOWN_PATH indexes the last element.
        self._is_ambiguous = np.array(
            [len(counts) > 1 for counts in vocabulary.tree_paths.values()] + [False]
        )

    def find_ambiguous_candidates(self, candidates: CandidateArcs) -> Array:
        """Returns the indices of the `candidates` whose path has several templates. Only these are scored."""
        return np.flatnonzero(self._is_ambiguous[candidates.path_ids])

    def decode_graphs(self, trees: TreeBatch, score_arcs: Callable[[Array, Array, Array], Array]) -> Array:
        """Decodes a connected graph for each tree.

        Args:
            trees: The basic trees.
            score_arcs: Maps the words, heads and path IDs of `n` candidates (each int64 `[n]`) to their
                template logits (float `[n, template_count]`).

        Returns:
            int64 `[3, arc_count]`: the word index, the head index or ROOT, and the template ID of each arc.
            A tree arc with an unknown path has the template ID `template_count` plus its basic label ID.
        """
        candidates = self.path_trie.find_candidate_arcs(trees)
        words, heads, path_ids, is_tree_arc = candidates
        fallback_ids = self.log_priors.shape[1] + trees.label_ids[words]
        template_ids = np.where(path_ids == UNKNOWN_PATH, fallback_ids, self._default_template_ids[path_ids])
        is_selected = np.ones(len(words), bool)
        ambiguous = self.find_ambiguous_candidates(candidates)
        if len(ambiguous):
            logits = score_arcs(words[ambiguous], heads[ambiguous], path_ids[ambiguous])
            scores = logits + self.log_priors[path_ids[ambiguous]]
            no_arc_scores = scores[:, 0].copy()
            scores[:, 0] = 2 * MASKED_LOGIT
            best_ids = scores.argmax(1)
            template_ids[ambiguous] = best_ids
            is_selected[ambiguous] = scores[np.arange(len(ambiguous)), best_ids] > no_arc_scores
            connect_graph(words, heads, is_tree_arc, is_selected, len(trees.heads))
        return np.stack([words, heads, template_ids])[:, is_selected]
