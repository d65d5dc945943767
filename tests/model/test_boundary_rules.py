"""Tests sentence and token boundaries in kinds of text that the treebank does not contain."""

import textwrap
import unicodedata

import pytest
from sample_data import generate_documents


def split_sentences(nlp, text):
    return [" ".join(sentence.text.split()) for sentence in nlp(text)]


@pytest.mark.parametrize(
    "expected",
    [
        ["The gene was silenced (Matzke et al. 1989; Park et al. 1996).", "Nobody knew why."],
        ["Growth stops early, as Fig. 3 shows for E. coli cells."],
        ["In 1973, Nixon named William E. Simon as its head."],
        ["Lifeguard Capt. Larry Giles said that a shark had been seen."],
        ["Kenya has ratified Convention No. 81 on labour inspection."],
        ["The ice last spread about 74,000 years ago (BP = Before Present), and then shrank."],
        ['"We can make it a footnote in history," The Power of Nutrition ambassador said.'],
        ["The mill closed in the spring.[12][13]", "It never reopened.[citation needed]", "Few mourned it."],
        ["Rates fell in both groups.4,5", "The cause is unknown."],
        ["She was a friend of Elizabeth I.", "She married twice."],
    ],
)
def test_sentence_boundaries_around_abbreviations_parentheticals_and_footnotes(nlp, expected):
    assert split_sentences(nlp, " ".join(expected)) == expected


def test_file_names_domains_and_hashtags_are_single_tokens(nlp):
    expected_forms = [
        "Ask",
        "@sam_k",
        "about",
        "Lisa_resume2.doc",
        "b/c",
        "irc.yankeedot.net",
        "has",
        "#audio2go",
        "now",
        ".",
    ]
    assert [
        word.form for sentence in nlp(" ".join(expected_forms[:-1]) + ".") for word in sentence
    ] == expected_forms


def test_boundaries_are_invariant_to_unicode_normalization(nlp):
    text = "They met at the café.[3] Émile É. Zola came with Prof. Ångström and José M. Álvarez."
    assert nlp(unicodedata.normalize("NFD", text)).to_conllu() == nlp(text).to_conllu()


def test_abbreviation_token_includes_dot(nlp):
    assert [word.form for word in nlp("See Park et al. 1996 and William E. Simon.")[0]][3::4] == ["al.", "E."]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "lines",
    [
        [
            "Storm damage in the north",
            "Officials said that two bridges had been closed after the heavy rain.",
        ],
        ["We still need", "- fresh milk", "- a dozen eggs", "- bread from the market"],
        ["Do this first:", "1. open the valve", "2. wait for the gauge"],
    ],
)
def test_headings_and_list_items_are_separate_sentences(nlp, lines, newline):
    assert split_sentences(nlp, newline.join(lines)) == lines


@pytest.mark.parametrize("width", [15, 30, 72])
def test_boundaries_are_invariant_to_hard_wrapping(nlp, width):
    paragraphs = [record["text"].replace("\n\n", " - Ames said - ") for record in generate_documents(150)]
    wrapped = [
        textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False) for text in paragraphs
    ]
    assert split_sentences(nlp, "\n\n".join(wrapped)) == split_sentences(nlp, "\n\n".join(paragraphs))
