"""Tests multilingual models, language identification and routing by language."""

import gzip
import json
import re

import conllu
import pytest
from assertions import assert_valid_conllu
from run_helpers import SHARED, annotate, needs_shared, run_command, skip_if_hub_unavailable
from sample_data import write_file, write_jsonl
from synthetic_treebank import blank_columns, generate_treebank

import combo_beam
from combo_beam import UsageError
from combo_beam.model.multilingual.language_id import detect_language, normalize_language_code

SYNTHETIC_TEXT = "miras fened tolo dul banu."
ENGLISH_TEXT = "The miller watched the old gate, and then it rained. Nobody came to mend it."
GERMAN_TEXT = "Der Müller betrachtete das alte Tor, und dann regnete es den ganzen Abend."


def change_annotation_conventions(text):
    """Removes a treebank's lemmas and enhanced graphs, and changes its XPOS tags, features and subtypes."""
    text = re.sub(r"\t(NN|VB|AP|DT|CJ|PT)\t", lambda tag: f"\tx-{tag[1]}\t", blank_columns(text, 2, 8))
    return text.replace("\tobj\t", "\tobj:custom\t").replace("Tense=Past", "Aspect=Perf")


@pytest.fixture(scope="module")
def multilingual_model(toy, tmp_path_factory):
    directory = tmp_path_factory.mktemp("multi")
    write_file(directory / "fi_toy-ud-train.conllu", generate_treebank(160, 1))
    write_file(directory / "fi_toy-ud-dev.conllu", generate_treebank(30, 2))
    write_file(directory / "hu_toy-ud-dev.conllu", change_annotation_conventions(generate_treebank(90, 3)))
    changes = ["multilingual=true", "dev_words=100", "network.segmenter_pieces=true"]
    files = directory / "*-train.conllu", directory / "*-dev.conllu"
    combo_beam.train(toy.recipe, *files, directory / "model", changes=changes, device="cpu")
    return directory / "model"


def join_columns(document, *names):
    return [" ".join(str(getattr(word, name)) for word in document[0]) for name in names]


@pytest.mark.parametrize("device", ["cpu", "cpu-float32"])
def test_each_language_uses_its_treebank_conventions(multilingual_model, device):
    nlp = combo_beam.load(multilingual_model, device)
    names = ("form", "lemma", "xpos", "deprel", "deps")
    assert nlp.bundle.metadata["languages"] == ["fi", "hu"]
    finnish = nlp.for_language("fin")(SYNTHETIC_TEXT)
    assert join_columns(finnish, *names) == [
        "miras fened tolo de le banu .",
        "mira fen tolo de le banu .",
        "NN VB NN AP DT NN PT",
        "nsubj root obj case det obl punct",
        "2:nsubj 0:root 2:obj 6:case 6:det 2:obl:de 2:punct",
    ]
    hungarian = nlp.for_language("hu-HU")(SYNTHETIC_TEXT)
    assert join_columns(hungarian, *names) == [
        "miras fened tolo de le banu .",
        "_ _ _ _ _ _ _",
        "x-NN x-VB x-NN x-AP x-DT x-NN x-PT",
        "nsubj root obj:custom case det obl punct",
        "2:nsubj 0:root 2:obj:custom 6:case 6:det 2:obl 2:punct",
    ]
    assert (finnish[0][1].feats, hungarian[0][1].feats) == ("Tense=Past", "Aspect=Perf")
    assert (finnish[0].lang, hungarian[0].lang) == ("fi", "hu")


def test_untrained_language_has_blank_xpos_and_lemmas(multilingual_model):
    document = combo_beam.load(multilingual_model, "cpu", lang="pl")("miras fened tolo.")
    assert join_columns(document, "upos", "head", "xpos", "lemma") == [
        "NOUN VERB NOUN PUNCT",
        "2 0 2 2",
        *["_ _ _ _"] * 2,
    ]


def test_unpredicted_column_is_not_copied_from_the_gold_file(multilingual_model, toy):
    scores = combo_beam.evaluate(toy.dev_file, model=combo_beam.load(multilingual_model), lang="sw")
    assert scores["Lemmas"] == scores["XPOS"] == 0 < scores["UPOS"]


def test_shipped_multilingual_model_is_the_default_for_other_languages(nlp):
    texts = [
        "Der Hund schl\u00e4ft im Garten.",
        "\u79c1\u306f\u672c\u3092\u8aad\u3080\u3002",
        "The dog sleeps in the garden.",
    ]
    with skip_if_hub_unavailable():
        (german,), (japanese,), (english,) = combo_beam.load("en=en-fast", "cpu").pipe(texts)
    assert [german.lang, japanese.lang, english.lang] == ["de", "ja", "en"]
    assert [word.form for word in german][3:5] == ["in", "dem"]
    assert [word.head for word in german] == [2, 3, 0, 6, 6, 3, 3]
    assert [word.deprel for word in japanese] == ["nsubj", "case", "obj", "case", "root", "punct"]
    assert list(english) == list(nlp(texts[2])[0])


def test_mixed_corpus_is_routed_by_language_in_input_order(multilingual_model, nlp, tmp_path):
    texts = [
        ENGLISH_TEXT,
        SYNTHETIC_TEXT,
        GERMAN_TEXT,
        SYNTHETIC_TEXT,
        ENGLISH_TEXT + "\x07",
        SYNTHETIC_TEXT,
        "12345",
    ]
    declared_languages = [None, "fi", "no such code", ["hun_Latn"], "", "fin,eng", None]
    records = [
        {"id": "same", "text": text, "about": {"lang": code}}
        for text, code in zip(texts, declared_languages, strict=True)
    ]
    corpus = write_jsonl(tmp_path / "mixed.jsonl", records)
    models = ["en=en-fast", multilingual_model]
    output = annotate(corpus, tmp_path / "out", model=models, lang_key="about.lang")

    languages = ["en", "fi", "de", "hu", "en", "fi", "und"]
    rows_by_text = [
        (nlp if language == "en" else combo_beam.load(multilingual_model, "cpu", lang=language))(text)
        .to_arrow()
        .to_pylist()
        for text, language in zip(texts, languages, strict=True)
    ]
    for name in ("text", "head", "deps", "start", "deprel_vector"):
        assert [row[name] for row in output.rows] == [row[name] for rows in rows_by_text for row in rows]
    expected = [language for language, rows in zip(languages, rows_by_text, strict=True) for _ in rows]
    assert [row["lang"] for row in output.rows] == expected
    assert [row["model"] for row in output.rows] == [
        "en-fast" if code == "en" else str(multilingual_model) for code in expected
    ]
    assert [sentence.metadata["lang"] for sentence in conllu.parse(output.conllu)] == expected
    assert_valid_conllu(output.conllu)
    assert output.run_summary["languages"] == {"de": 1, "en": 2, "fi": 2, "hu": 1, "und": 1}
    assert output.run_summary["untrained_languages"] == ["de", "und"]

    resume_arguments = [
        "annotate",
        corpus,
        "-o",
        tmp_path / "out",
        "--model",
        multilingual_model,
        "--model",
        "eng=en-fast",
    ]
    assert "was trained on: de 1, und 1." in run_command(*resume_arguments, "--lang-key", "about.lang").stdout
    assert "--lang-key was about.lang, now unset" in run_command(*resume_arguments).stderr


def test_lang_comment_selects_the_language_and_is_not_duplicated(multilingual_model, tmp_path):
    treebank = (
        generate_treebank(2, 4)
        .replace("# sent_id = 0", "# lang = hu\n# sent_id = 0")
        .replace("# sent_id = 1", "# lang = fi\n# sent_id = 1")
    )
    output = annotate(
        write_file(tmp_path / "in.conllu", treebank),
        tmp_path / "out",
        model=multilingual_model,
        lang_key="lang",
    )
    assert [row["xpos"][0] for row in output.rows] == ["x-NN", "NN"]
    assert re.findall("# lang.*", output.conllu) == ["# lang = hu", "# lang = fi"]


def test_monolingual_model_adds_no_language_columns(nlp):
    assert not {"lang", "model"} & set(nlp(GERMAN_TEXT).to_arrow().column_names)
    english_annotator = nlp.for_language("en")
    assert (
        english_annotator("").to_arrow().schema.names[:6]
        == english_annotator(ENGLISH_TEXT).to_arrow().schema.names[:6]
    )


def test_multilingual_model_can_be_fine_tuned_for_one_language(multilingual_model, toy, tmp_path):
    treebank_file = write_file(
        tmp_path / "hu_mine-ud-train.conllu", change_annotation_conventions(generate_treebank(60, 7))
    )
    scores = combo_beam.train(
        toy.recipe,
        treebank_file,
        treebank_file,
        tmp_path / "model",
        base=multilingual_model,
        changes=["epochs=1"],
        device="cpu",
    )
    assert scores["given_tokens"]["XPOS"] > 99
    assert all(tag.startswith("x-") for tag in combo_beam.load(tmp_path / "model").bundle.vocabulary.xpos)


def test_new_language_is_initialized_from_shared_classes(multilingual_model, toy, tmp_path):
    treebank_file = write_file(tmp_path / "et_mine-ud-train.conllu", generate_treebank(60, 7))
    changes = ["epochs=1", "learning_rate=1e-9"]
    scores = combo_beam.train(
        toy.recipe,
        treebank_file,
        treebank_file,
        tmp_path / "model",
        base=multilingual_model,
        changes=changes,
        device="cpu",
    )
    assert scores["given_tokens"]["XPOS"] > 90


def test_usage_errors_name_their_cause(multilingual_model, toy, corpus, tmp_path):
    for message, options in {
        "language code": {"lang": "english"},
        "--lang and --lang-key are mutually exclusive": {"lang": "en", "lang_key": "lang"},
        "two models for en": {"model": ["en=en-fast", f"eng={multilingual_model}", multilingual_model]},
        "two models for all": {"model": ["en-fast", multilingual_model]},
        "word vectors differ": {"model": ["en=en-fast", multilingual_model], "vectors": "word"},
    }.items():
        with pytest.raises(UsageError, match=message):
            combo_beam.annotate(corpus, tmp_path / "out", **options)
    with pytest.raises(UsageError, match="file names such as"):
        combo_beam.train(
            toy.recipe, list(toy)[1:], toy.dev_file, tmp_path / "out", changes=["multilingual=true"]
        )
    assert not (tmp_path / "out").exists()


def test_language_tags_are_normalized():
    tags = ["EN", "eng_Latn", "nb", "iw", "cmn_Hans", "zh-Hant", "pes", "xx-Latn", ""]
    assert list(map(normalize_language_code, tags)) == ["en", "en", "no", "he", "zh", "zh", "fa", None, None]


@needs_shared
def test_language_detection_is_accurate_on_news_in_52_languages():
    is_correct = [
        detect_language([json.loads(line)["text"]]) == file.name[6:8]
        for file in (SHARED / "text/multi").glob("ntrex-*")
        for line in gzip.decompress(file.read_bytes()).splitlines()[::10]
    ]
    assert sum(is_correct) > 0.95 * len(is_correct) > 500


def test_ud_codes_override_canonical_bcp47_codes():
    tags = ["tl", "fil", "tgl", "kmr", "ku", "sme", "se-NO", "bxr", "kpv"]
    assert list(map(normalize_language_code, tags)) == [
        "tl",
        "tl",
        "tl",
        "kmr",
        "kmr",
        "sme",
        "sme",
        "bxr",
        "kpv",
    ]
