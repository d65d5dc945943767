"""Scores a model on test files, with gold tokens and from raw text, and validates its raw output.

python benchmarks/languages.py multi UD/*/*-test.conllu --train 'UD/*/*-train.conllu'
"""

import argparse
import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean

import combo_beam
from combo_beam.corpus.io.discovery import read_treebank
from combo_beam.corpus.writers.conllu import to_conllu
from combo_beam.model.multilingual.language_id import get_treebank_language, parse_treebank_name
from combo_beam.training.data.treebanks import infer_treebank_language
from combo_beam.training.evaluation.scorer import Scorer

GOLD_TOKEN_METRICS, RAW_TEXT_METRICS = (
    ("UPOS", "UFeats", "Lemmas", "UAS", "LAS"),
    ("Words", "Sentences", "LAS", "ELAS"),
)
VALIDATOR = [Path(sys.executable).with_name("udvalidate"), "--lang", "ud", "--level", "2"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("tests", type=Path, nargs="+")
parser.add_argument(
    "--train", "--learnt", nargs="+", default=[], help="its training files, to count words and find overlap"
)
parser.add_argument("--raw-only", action="store_true")
options = parser.parse_args()

training_sentences = read_treebank(options.train) if options.train else []
training_texts, word_counts = {sentence.text for sentence in training_sentences}, Counter()
for sentence in training_sentences:
    word_counts[get_treebank_language(parse_treebank_name(sentence.origin.source))] += len(sentence.starts)
del training_sentences

nlp, groups = combo_beam.load(options.model, "cpu"), {}
metrics = {False: () if options.raw_only else GOLD_TOKEN_METRICS, True: RAW_TEXT_METRICS}
names = [
    f"{'raw ' if raw else ''}{metric}" for raw, metric_names in metrics.items() for metric in metric_names
]
print("| Treebank | Code | Training words | Sentences also in training |", " | ".join(names), "| Valid |")
for path in options.tests:
    gold = read_treebank([str(path)])
    scorer, language, values = Scorer(gold), infer_treebank_language(gold), []
    for raw in filter(metrics.get, metrics):
        system = scorer.annotate_gold_input(nlp.for_language(language), raw)
        scores = scorer.compute_scores(system)
        values += [scores.get(metric) for metric in metrics[raw]]
    validation = subprocess.run(VALIDATOR, input=to_conllu(system.assign_sentence_ids()), capture_output=True)
    if validation.returncode:
        print(validation.stderr.decode()[:1000], end="", file=sys.stderr)
    cells = [
        path.name.partition("-")[0],
        language,
        f"{word_counts[language]:,}",
        sum(sentence.text in training_texts for sentence in gold),
    ]
    cells += ["" if value is None else f"{value:.2f}" for value in values] + [not validation.returncode]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    groups.setdefault("trained" if language in nlp.bundle.metadata["languages"] else "unseen", []).append(
        values
    )

for group, rows in groups.items():
    columns = ([value for value in column if value is not None] for column in zip(*rows, strict=True))
    means = (f"{fmean(column):.2f}" if column else "" for column in columns)
    print(f"| Mean of {len(rows)} {group} | | | |", " | ".join(means), "| |")
