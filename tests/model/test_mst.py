import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from combo_beam.model.inference.mst import decode_trees


def compute_reference_score(scores):
    """Returns the score of networkx's best tree. A large penalty on root arcs enforces a single root."""
    graph = nx.DiGraph()
    for (word, head), score in np.ndenumerate(scores):
        graph.add_edge("root" if word == head else head, word, weight=1e4 + score - 1e3 * (word == head))
    tree = nx.maximum_spanning_arborescence(graph)
    return sum(scores[word, word if head == "root" else head] for head, word in tree.edges)


@settings(max_examples=200)
@given(st.integers(1, 12), st.integers(0, 2**32), st.sampled_from([1, 3, 40]), st.integers(-8, 8))
def test_decoded_tree_is_optimal_and_has_one_root(length, seed, max_score, root_bias):
    scores = (
        np.random.default_rng(seed).integers(-max_score, max_score + 1, (length, length)).astype(np.float32)
    )
    scores += root_bias * np.eye(length, dtype=np.float32)
    (heads,), _ = decode_trees(scores[None], np.array([length]))
    arcs = [("root" if head == word else head, word) for word, head in enumerate(heads.tolist())]
    assert nx.is_arborescence(nx.DiGraph(arcs))
    assert [head for head, _ in arcs].count("root") == 1
    assert scores[np.arange(length), heads].sum() == compute_reference_score(scores)


def test_padding_is_ignored():
    scores = np.random.default_rng(0).normal(size=(1, 9, 9)).astype(np.float32)
    padded = np.pad(scores, [(0, 0), (0, 5), (0, 5)], constant_values=99)
    for unpadded_output, padded_output in zip(
        *(decode_trees(batch, np.array([9])) for batch in (scores, padded)), strict=True
    ):
        assert (unpadded_output == padded_output[:, :9]).all()


def test_probabilities_are_a_softmax_over_heads():
    scores = np.random.default_rng(1).normal(size=(6, 6)).astype(np.float32)
    (heads,), (probabilities,) = decode_trees(scores[None], np.array([6]))
    assert probabilities == pytest.approx(np.exp(scores[range(6), heads]) / np.exp(scores).sum(1), rel=1e-4)


@pytest.mark.parametrize("invalid_score", [np.nan, 2e7])
@pytest.mark.parametrize("sentence_index", [0, 1])
def test_invalid_scores_raise_with_the_sentence_index(invalid_score, sentence_index):
    scores = np.zeros((2, 3, 3))
    scores[sentence_index] = invalid_score
    with pytest.raises(FloatingPointError, match=rf"NaN or exceed 1e7 \(sentence index {sentence_index}\)"):
        decode_trees(scores, np.array([3, 3]))
