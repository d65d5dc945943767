"""Tests the seq2seq enhanced parser: its head tags, its beam search and trained models."""

import itertools

import networkx as nx
import numpy as np
import pytest
from assertions import assert_valid_conllu
from hypothesis import given, settings
from hypothesis import strategies as st
from run_helpers import SHARED, annotate, needs_shared
from sample_data import write_file
from synthetic_treebank import blank_columns, generate_treebank

import combo_beam
from combo_beam import UsageError
from combo_beam.model.enhanced.beam_search import run_beam_search
from combo_beam.model.enhanced.head_tags import (
    BEGIN_TAG,
    END_TAG,
    ROOT_TAG,
    decode_head_tags,
    encode_head_tags,
)
from combo_beam.training.data.treebanks import Treebank
from combo_beam.training.data.wals import read_typologies

WALS_CSV = (
    "wals_code,iso639_3,feature_id,value_number\nfin,fin,81A,2\nfin,fin,85A,1\nfin,fin,95A,2\nxfi,fin,81A,1\n"
)

graph_strategy = st.integers(1, 12).flatmap(
    lambda size: st.lists(st.lists(st.integers(0, size - 1), unique=True), min_size=size, max_size=size)
)


@given(graph_strategy)
def test_head_tags_round_trip(heads):
    assert decode_head_tags(encode_head_tags(heads)) == heads


def test_tags_are_relative_positions():
    # "She ran and fell": the subject has two heads.
    assert encode_head_tags([[1, 3], [1], [3], [1]]) == [
        BEGIN_TAG,
        1,
        3,
        BEGIN_TAG,
        ROOT_TAG,
        BEGIN_TAG,
        1,
        BEGIN_TAG,
        -2,
        END_TAG,
    ]


def satisfies_constraints(tags, length):
    if (tags[0], tags[-1], tags.count(BEGIN_TAG), tags.count(END_TAG)) != (BEGIN_TAG, END_TAG, length, 1):
        return False
    words = itertools.accumulate(tag == BEGIN_TAG for tag in tags)
    arcs = [
        (word + tag if tag else "root", word)
        for word, tag in zip(words, tags, strict=True)
        if tag < BEGIN_TAG
    ]
    graph = nx.DiGraph(arcs)
    return (
        tags.count(ROOT_TAG) == 1
        and len(set(arcs)) == len(arcs)
        and nx.is_directed_acyclic_graph(graph)
        and {*graph} - {"root"} == nx.descendants(graph, "root") == set(range(1, length + 1))
    )


def make_scorer(table):
    """Returns a scorer that indexes `table` by the sentence, the current word and the last tag."""
    rows = np.arange(len(table))[:, None]
    return lambda _, tags, words: table[rows, words.clip(max=table.shape[1] - 1), tags % 7]


@given(
    st.lists(st.integers(1, 16), min_size=1, max_size=4),
    st.integers(1, 5),
    st.integers(-30, 5),
    st.integers(0),
)
def test_beam_search_satisfies_constraints_and_is_batch_invariant(lengths, beam_width, next_word_bias, seed):
    table = 4 * np.random.default_rng(seed).normal(size=(len(lengths), max(lengths), 7, 1 + max(lengths)))
    table[..., 0] += next_word_bias  # A low bias makes the decoder prefer additional heads.
    sequences = run_beam_search(np.array(lengths), make_scorer(table), beam_width)
    for index, (tags, length) in enumerate(zip(sequences, lengths, strict=True)):
        assert satisfies_constraints(tags, length)
        sentence_table = table[index : index + 1, :length, :, : 1 + length]
        assert run_beam_search(np.array([length]), make_scorer(sentence_table), beam_width) == [tags]


@settings(max_examples=25)
@given(st.integers(0))
def test_wide_beam_matches_exhaustive_search(seed):
    table = 2 * np.random.default_rng(seed).normal(size=(1, 3, 7, 4))
    log_probabilities = table[0] - np.log(np.exp(table[0]).sum(-1, keepdims=True))

    def compute_log_likelihood(tags):
        words = (np.cumsum(np.array(tags) == BEGIN_TAG) - 1).tolist()
        steps = zip(words, tags, tags[1:], strict=False)
        return sum(
            log_probabilities[word, last_tag % 7, 0 if tag >= BEGIN_TAG else 1 + word + tag]
            for word, last_tag, tag in steps
        )

    head_lists = [list(heads) for count in (1, 2, 3) for heads in itertools.permutations(range(3), count)]
    valid_sequences = [
        tags
        for graph in itertools.product(head_lists, repeat=3)
        if satisfies_constraints(tags := encode_head_tags(graph), 3)
    ]
    assert run_beam_search(np.array([3]), make_scorer(table), 200) == [
        max(valid_sequences, key=compute_log_likelihood)
    ]


@pytest.fixture(scope="module")
def model(toy, tmp_path_factory):
    """A model trained on one language with enhanced graphs (fi) and one without (hu)."""
    directory = tmp_path_factory.mktemp("seq2seq")
    treebank_with_rare_label = generate_treebank(200, 1).replace(":punct\t", ":dep\t", 1)
    write_file(directory / "fi_toy-ud-train.conllu", treebank_with_rare_label)
    write_file(directory / "fi_toy-ud-dev.conllu", generate_treebank(30, 2))
    write_file(directory / "hu_toy-ud-train.conllu", blank_columns(generate_treebank(20, 3), 8))
    changes = ["multilingual=true", "balance=1", "network.grapher=sequence", "network.graph_size=32"]
    changes.append(f"typology={write_file(directory / 'wals.csv', WALS_CSV)}")
    files = directory / "*-train.conllu", directory / "*-dev.conllu"
    combo_beam.train(toy.recipe, *files, directory / "model", changes=changes, device="cpu")
    return directory / "model"


@pytest.mark.parametrize("device", ["cpu", "cpu-float32"])
def test_model_learns_shared_subjects_subtypes_and_gapping(model, device, tmp_path):
    gold = write_file(tmp_path / "fi_toy-ud-test.conllu", generate_treebank(60, 9))
    assert combo_beam.evaluate(gold, model=model, raw=True, device=device)["ELAS"] > 99
    nlp = combo_beam.load(model, device, lang="fi", targets="head,deprel,deps")
    assert nlp("mira fened ka guled.")[0][0].deps == "2:nsubj|4:nsubj"


def test_graphs_are_valid_on_out_of_domain_text(model, corpus, tmp_path):
    output = annotate(corpus, tmp_path / "out", model=model, lang="fi", limit=40)
    assert_valid_conllu(output.conllu)


def test_model_stores_typology_per_language(model):
    languages = combo_beam.load(model).bundle.language_vocabularies
    assert (languages["fi"].typology, languages["hu"].typology) == ({"81A": 2, "85A": 1}, {})


@needs_shared
def test_language_codes_map_to_wals_codes():
    treebanks = [Treebank(code, [], []) for code in ["en", "ja", "ar", "zh", "fa", "no", "hr", "sr", "sk"]]
    orders = [
        typology.get("81A") for typology in read_typologies(str(SHARED / "wals/word-order.csv.gz"), treebanks)
    ]
    assert orders == [2, 1, 3, 2, 1, 2, 2, 2, None]


def test_invalid_recipe_raises_usage_error(toy, tmp_path):
    semicolon_csv = write_file(tmp_path / "wals.csv", WALS_CSV.replace(",", ";"))
    for expected_message, changes in {
        "needs the target upos": ["network.grapher=sequence", "targets=head,deprel,deps"],
        "reads a typology": [f"typology={semicolon_csv}"],
        "commas between": ["network.grapher=sequence", f"typology={semicolon_csv}"],
    }.items():
        with pytest.raises(UsageError, match=expected_message):
            toy.train(tmp_path / "out", *changes)


@pytest.mark.parametrize("lang", ["hu", "pl"])
def test_language_without_graphs_runs_on_torch(model, lang):
    (sentence,) = combo_beam.load(model, "cpu-float32", lang=lang)("mira fened tolo.")
    assert [word.deps for word in sentence] == [f"{word.head}:{word.deprel}" for word in sentence]
