import inspect
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import numpy as np
import pytest
from run_helpers import SHARED, needs_shared
from sample_data import generate_documents

import combo_beam
from combo_beam.model.bundles.storage import load_bundle
from combo_beam.model.jit import LazyJit
from combo_beam.model.lemmatization.lemmatizer import Lemmatizer

TEXTS = [record["text"] for record in generate_documents(120)]
COLUMNS = ["form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps"]
EWT_DEV = SHARED / "ud/UD_English-EWT/en_ewt-ud-dev.conllu.gz"


def get_annotation_rows(document, columns=(*COLUMNS, "upos_vector", "deprel_vector")):
    return document.to_arrow().select(list(columns)).to_pylist()


def test_simple_sentence_is_annotated_correctly(nlp):
    first, second = nlp("The dogs watched a cat. We don't mind.")
    assert [(word.form, word.lemma, word.upos, word.head, word.deprel) for word in first] == [
        ("The", "the", "DET", 2, "det"),
        ("dogs", "dog", "NOUN", 3, "nsubj"),
        ("watched", "watch", "VERB", 0, "root"),
        ("a", "a", "DET", 5, "det"),
        ("cat", "cat", "NOUN", 3, "obj"),
        (".", ".", "PUNCT", 3, "punct"),
    ]
    assert first[1].feats == "Number=Plur"
    assert [token["id"] for token in second.to_tokenlist()] == [1, (2, "-", 3), 2, 3, 4, 5]
    assert (first.vectors("upos").shape, first.vectors("deprel").shape) == ((6, 64), (6, 128))
    assert first.vectors("upos").dtype == np.float32


def test_unknown_words_are_lemmatized_by_affix(nlp):
    (sentence,) = nlp("She baked bread while the puppies chased the zorblings.")
    assert [word.lemma for word in sentence][1:-1:2] == ["bake", "while", "puppy", "the"]
    assert [sentence[6].lemma, sentence[8].lemma] == ["chase", "zorbling"]


def test_from_tokens_preserves_tokenization(nlp):
    document = nlp.from_tokens([["Dogs", "bark"], ["New York", "don't", "sleep"]])
    assert [[word.form for word in sentence] for sentence in document] == [
        ["Dogs", "bark"],
        ["New York", "don't", "sleep"],
    ]
    with pytest.raises(ValueError, match="sentence 2"):
        nlp.from_tokens([["Fine"], ["Not", " "]])


def test_output_is_batch_invariant(nlp):
    shuffled_texts = random.Random(0).sample(TEXTS, len(TEXTS))
    new_annotator = combo_beam.load("en-fast", "cpu")
    for text, batched_document in zip(shuffled_texts, new_annotator.pipe(shuffled_texts), strict=True):
        assert get_annotation_rows(batched_document) == get_annotation_rows(nlp(text))


def test_interpreted_and_compiled_loops_are_bit_identical(nlp, monkeypatch):
    results = []
    for should_compile in (lambda *_: False, lambda *_: True):
        monkeypatch.setattr(LazyJit, "should_compile", should_compile)
        results.append([get_annotation_rows(nlp(text)) for text in TEXTS[:60]])
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([40_000, 40_000, 40_000, 1], [False, False, True, True]), ([1, 60_000, 1], [False, True, True])],
)
def test_input_size_selects_the_compiled_loop(sizes, expected):
    loop = LazyJit(len, max_interpreted_size=100_000)
    assert [loop.should_compile(size) for size in sizes] == expected


def test_torch_output_is_padding_invariant():
    torch_annotator = combo_beam.load("en-fast", "cpu-float32")
    short_sentence = ["Dogs", "bark", "."]
    unpadded = torch_annotator.from_tokens([short_sentence])[0]
    padded = torch_annotator.from_tokens([short_sentence, ["very"] * 40])[0]
    assert unpadded.to_conllu() == padded.to_conllu()
    assert unpadded.vectors("deprel") == pytest.approx(padded.vectors("deprel"), abs=0.01)


def test_int8_output_approximates_torch_output(nlp):
    sentences = [[word.form for word in sentence] for sentence in nlp("\n\n".join(TEXTS[:40]))]
    int8_document = nlp.from_tokens(sentences)
    torch_document = combo_beam.load("en-fast", "cpu-float32").from_tokens(sentences)
    get_columns = attrgetter("upos", "lemma", "feats", "head", "deprel")
    is_equal = [
        get_columns(int8_word) == get_columns(torch_word)
        for int8_sentence, torch_sentence in zip(int8_document, torch_document, strict=True)
        for int8_word, torch_word in zip(int8_sentence, torch_sentence, strict=True)
    ]
    assert np.mean(is_equal) > 0.97
    assert np.abs(int8_document[0].vectors("upos") - torch_document[0].vectors("upos")).mean() < 0.03


def test_annotator_is_thread_safe(nlp):
    new_annotator = combo_beam.load("en-fast", "cpu")
    with ThreadPoolExecutor(4) as executor:
        assert list(map(get_annotation_rows, executor.map(new_annotator, TEXTS))) == list(
            map(get_annotation_rows, nlp.pipe(TEXTS))
        )


def test_pickled_document_excludes_the_rest_of_its_batch(nlp):
    document = next(nlp.pipe(TEXTS))
    assert pickle.loads(pickle.dumps(document)).to_arrow() == document.to_arrow()
    assert len(pickle.dumps(document)) < 2 * len(pickle.dumps(nlp(TEXTS[0])))


def test_public_signatures_are_introspectable():
    exports = [getattr(combo_beam, name) for name in combo_beam.__all__]
    methods = [method for cls in filter(inspect.isclass, exports) for _, method in inspect.getmembers(cls)]
    functions = [
        member for member in exports + methods if inspect.isfunction(member) or inspect.ismethod(member)
    ]
    assert "model" in {name for function in functions for name in inspect.signature(function).parameters}


def test_cpu_annotation_does_not_import_slow_modules():
    code = "import combo_beam, sys; combo_beam.load(device='cpu')('Hi.'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert "onnxruntime" in modules
    assert not {"torch", "apache_beam", "udtools", "numba"} & set(modules)


@needs_shared
@pytest.mark.parametrize(("raw", "input_kind"), [(False, "given_tokens"), (True, "raw_text")])
def test_shipped_model_scores_match_its_metadata(nlp, raw, input_kind):
    scores = combo_beam.evaluate(EWT_DEV, model="en-fast", raw=raw, device="cpu")
    assert scores == pytest.approx(nlp.bundle.metadata["dev_scores"][input_kind], abs=0.15)


@pytest.mark.parametrize(
    ("form", "tags", "script", "lemma"),
    [
        ("directory", "NOUN NN", ["lower", "", "", "", ""], "directory"),
        ("revisionist", "NOUN NN", ["lower", "", "", "", ""], "revisionist"),
        ("Holocaust", "PROPN NNP", ["lower", "", "", "", ""], "Holocaust"),
        ("kerala", "PROPN NNP", ["lower", "", "", "", ""], "Kerala"),
        ("encoded", "VERB VBN", ["lower", "", "", "ed", ""], "encode"),
        ("fetuses", "NOUN NNS", ["lower", "", "", "s", ""], "fetus"),
        ("Gazebos", "NOUN NNS", ["keep", "", "", "s", ""], "gazebo"),
    ],
)
def test_lemma_of_unknown_word_depends_on_its_tags(form, tags, script, lemma):
    vocabulary = load_bundle("en-fast").vocabulary
    assert Lemmatizer(vocabulary)(form, *tags.split(), vocabulary.lemma_scripts.index(script)) == lemma
