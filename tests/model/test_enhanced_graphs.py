"""Tests enhanced graphs, with networkx and the `conllu` library as reference implementations."""

import gzip
import itertools
from dataclasses import replace

import conllu
import networkx
import numpy as np
import pytest
from assertions import assert_valid_conllu
from hypothesis import given, settings
from hypothesis import strategies as st
from run_helpers import SHARED, annotate, needs_shared
from sample_data import write_file
from synthetic_treebank import generate_treebank

import combo_beam
from combo_beam.corpus.empty_nodes import collapse_empty_nodes, restore_empty_nodes
from combo_beam.corpus.io.discovery import read_treebank
from combo_beam.corpus.sentence_batch import SentenceBatch
from combo_beam.corpus.writers.conllu import to_conllu
from combo_beam.model.enhanced.tree_paths import PATH_SEPARATOR, UNKNOWN_PATH, TreePathTrie
from combo_beam.model.enhanced.trees import ROOT, TreeBatch, connect_graph

TREEBANKS_WITH_EMPTY_NODES = [
    *(
        f"ud/UD_{name}"
        for name in ("Belarusian-HSE", "Czech-CAC", "Dutch-Alpino", "English-EWT", "Finnish-TDT")
    ),
    *(f"ud/UD_{name}" for name in ("Latvian-LVTB", "Slovak-SNK", "Swedish-Talbanken")),
    "ud-2.5/UD_English-EWT",
    "ud-2.5/UD_Finnish-TDT",
]


def find_empty_node_paths(text):
    """Returns each path through empty nodes as `(sentence_index, head, dependent, *labels)`."""
    paths = set()
    for sentence_index, sentence in enumerate(conllu.parse(text)):
        arcs = {token["id"]: token["deps"] or [] for token in sentence}
        stack = [(word, word, (), ()) for word in arcs if isinstance(word, int)]
        while stack:
            word, node, labels, visited = stack.pop()
            for label, head in arcs[node]:
                if isinstance(head, tuple) and head not in visited:
                    stack.append((word, head, (label, *labels), (*visited, head)))
                elif isinstance(head, int) and labels:
                    paths.add((sentence_index, head, word, label, *labels))
    return paths


def round_trip_empty_nodes(path):
    collapsed = collapse_empty_nodes(
        SentenceBatch.from_pretokenized(read_treebank([str(path)])).assign_sentence_ids()
    )
    assert ".1\t" not in "".join(collapsed.words["nodes_after"].to_pylist())
    return to_conllu(restore_empty_nodes(collapsed)).decode()


@needs_shared
@pytest.mark.parametrize("treebank_directory", TREEBANKS_WITH_EMPTY_NODES)
def test_gold_empty_nodes_round_trip(treebank_directory, tmp_path):
    blocks = [
        block + "\n\n"
        for path in sorted((SHARED / treebank_directory).glob("*.conllu.gz"))
        for block in gzip.decompress(path.read_bytes()).decode().split("\n\n")
        if ".1\t" in block
    ]
    restored = round_trip_empty_nodes(write_file(tmp_path / "gold.conllu", "".join(blocks)))
    assert find_empty_node_paths(restored) == find_empty_node_paths("".join(blocks)) != set()
    assert_valid_conllu(restored)


def test_chained_and_multi_head_empty_nodes_round_trip(tmp_path):
    rows = [("0.1", "0:root"), (1, "0.1:nsubj"), (2, "0.1:obj"), ("2.1", "1:acl|2:acl"), ("2.2", "2.1:xcomp")]
    rows += [(3, "2.2:obj|3.1:nsubj"), ("3.1", "3:acl:relcl")]
    lines = [
        [node, *"_" * 7, deps, "_"]
        if "." in str(node)
        else [node, "a", "a", "X", "_", "_", node - 1, "dep" if node > 1 else "root", deps, "_"]
        for node, deps in rows
    ]
    text = "".join("\t".join(map(str, line)) + "\n" for line in lines) + "\n"
    restored = round_trip_empty_nodes(write_file(tmp_path / "gold.conllu", text))
    assert find_empty_node_paths(restored) == find_empty_node_paths(text)
    assert sum(isinstance(token["id"], tuple) for token in conllu.parse(restored)[0]) == 4
    assert_valid_conllu(restored)


@st.composite
def draw_tree(draw):
    order = draw(st.permutations(range(draw(st.integers(1, 9)))))
    heads = np.full(len(order), ROOT)
    for position, word in enumerate(order[1:], 1):
        heads[word] = order[draw(st.integers(0, position - 1))]
    return TreeBatch(heads, np.array([draw(st.integers(0, 1)) for _ in order]), ["a", "b"])


@settings(deadline=None)
@given(draw_tree(), st.randoms(use_true_random=False))
def test_candidates_are_tree_arcs_and_known_path_endpoints(tree, rng):
    graph = networkx.Graph(enumerate(tree.heads.tolist()))

    def format_path(word, head):
        return PATH_SEPARATOR.join(
            "^" + tree.label_names[tree.label_ids[source]]
            if source != ROOT and tree.heads[source] == target
            else "v" + tree.label_names[tree.label_ids[target]]
            for source, target in itertools.pairwise(networkx.shortest_path(graph, word, head))
        )

    path_by_arc = {
        (word, head): format_path(word, head)
        for word in range(len(tree.heads))
        for head in graph
        if head != word
    }
    known_paths = [name for name in sorted(set(path_by_arc.values())) if rng.random() < 0.5]
    expected = [
        (word, head, known_paths.index(name) if name in known_paths else UNKNOWN_PATH)
        for (word, head), name in path_by_arc.items()
        if name in known_paths or head == tree.heads[word]
    ]
    candidates = TreePathTrie(known_paths, tree.label_names).find_candidate_arcs(tree)
    assert sorted(zip(candidates.words, candidates.heads, candidates.path_ids, strict=True)) == sorted(
        expected
    )


@settings(deadline=None)
@given(draw_tree(), st.randoms(use_true_random=False))
def test_connect_graph_connects_any_arc_selection(tree, rng):
    word_count = len(tree.heads)
    arcs = [
        (word, head)
        for word, head in itertools.product(range(word_count), range(ROOT, word_count))
        if head == tree.heads[word] or (head != word and rng.random() < 0.2)
    ]
    words, heads = np.array(arcs).T.copy()
    initial_selection = np.array([rng.random() < 0.6 for _ in arcs])
    is_tree_arc = heads == tree.heads[words]

    def is_connected(is_selected):
        graph = networkx.DiGraph(zip(heads[is_selected].tolist(), words[is_selected].tolist(), strict=True))
        return ROOT in graph and len(networkx.descendants(graph, ROOT)) == word_count

    is_selected = initial_selection.copy()
    connect_graph(words, heads, is_tree_arc, is_selected, word_count)
    assert is_connected(is_selected)
    assert is_selected[initial_selection].all() and is_tree_arc[is_selected & ~initial_selection].all()
    assert (is_selected == initial_selection).all() == is_connected(initial_selection)


def test_toy_model_predicts_subtypes_multiple_heads_and_empty_nodes(toy_model):
    coordinated, gapped = combo_beam.load(toy_model)(
        "mira fened po tolo ka dored. kesu guled banu ka rilo zedas."
    )
    assert [word.deps for word in coordinated] == [
        "2:nsubj|6:nsubj",
        "0:root",
        "4:case",
        "2:obl:po",
        "6:cc",
        "2:conj:ka",
        "2:punct",
    ]
    assert find_empty_node_paths(gapped.to_conllu()) == {
        (0, 2, word, "conj:ka", label) for word, label in [(4, "cc"), (5, "nsubj"), (6, "obj")]
    }
    assert_valid_conllu(coordinated.to_conllu() + gapped.to_conllu())


def test_predicted_graphs_replace_input_empty_nodes(toy, toy_model, tmp_path):
    text = generate_treebank(20, 2).replace("\n2\t", "\n1.1\tstale" + "\t_" * 6 + "\t2:dep\t_\n2\t")
    output = annotate(write_file(tmp_path / "in.conllu", text), tmp_path / "out", model=toy_model)
    assert "stale" not in output.conllu
    assert find_empty_node_paths(output.conllu)
    assert_valid_conllu(output.conllu)


def test_training_supports_graphs_identical_to_trees(toy, tmp_path):
    rows = [line.split("\t") for line in generate_treebank(30, 1).split("\n") if ".1\t" not in line]
    lines = ["\t".join([*row[:8], f"{row[6]}:{row[7]}", row[9]] if row[0].isdigit() else row) for row in rows]
    replace(toy, train_file=write_file(tmp_path / "copy.conllu", "\n".join(lines))).train(
        tmp_path / "model", "epochs=1"
    )
    words = combo_beam.load(tmp_path / "model").from_tokens([["mira", "fened", "po", "tolo"]])[0]
    assert [word.deps for word in words] == [f"{word.head}:{word.deprel}" for word in words]


def test_english_model_predicts_relative_clause_control_and_subtype_arcs(nlp):
    (sentence,) = nlp("The man who called wants to live in Paris and work there.")
    deps = {word.form: word.deps for word in sentence}
    assert deps["man"].startswith("4:nsubj|5:nsubj|7:nsubj:xsubj")
    assert (deps["who"], deps["Paris"]) == ("2:ref", "7:obl:in")
    assert "7:conj:and" in deps["work"]
