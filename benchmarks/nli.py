"""Measures the test accuracy of each classifier on a corpus in SICK's layout, over three seeds.

python benchmarks/nli.py SICK_train.txt SICK_trial.txt SICK_test_annotated.txt --model en-accurate
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import fmean

import combo_beam

VARIANTS = {
    "aligning": {},
    "control": {"vectors": "word"},
    "exact": {},
    "transformer": {"classifier": "transformer"},
    "transformer-control": {"classifier": "transformer", "vectors": "word"},
    "max": {"classifier": "max"},
    "mean": {"classifier": "mean"},
}
SEEDS = (1, 2, 3)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("splits", nargs=3, help="train, trial and test")
parser.add_argument("--model", required=True)
parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
parser.add_argument("--keep", type=Path, help="a directory for the annotated pairs, to use them again")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as temporary_directory:
    print("| Variant | Trial | Test | Test, each seed | Seconds a training |")
    for variant in options.variants:
        exact = variant == "exact"
        train, trial, test = directories = [
            Path(options.keep or temporary_directory, f"{index}-{exact}") for index in range(3)
        ]
        for split, directory in zip(options.splits, directories, strict=True):
            combo_beam.annotate(
                split,
                directory,
                model=options.model,
                text_key=["sentence_A", "sentence_B"],
                id_key="pair_ID",
                write="parquet",
                vectors="upos,deprel,word",
                exact_vectors=exact,
                progress=False,
            )
        runs = []
        for seed in SEEDS:
            classifier, start_time = Path(temporary_directory, f"{variant}-{seed}"), time.perf_counter()
            dev_scores = combo_beam.train_nli(
                train, trial, classifier, label_key="entailment_judgment", seed=seed, **VARIANTS[variant]
            )
            seconds = time.perf_counter() - start_time
            runs.append(
                (dev_scores["accuracy"], combo_beam.evaluate_nli(classifier, test)["accuracy"], seconds)
            )
        trials, tests, times = zip(*runs, strict=True)
        per_seed = ", ".join(f"{accuracy:.2f}" for accuracy in tests)
        print(
            f"| {variant} | {fmean(trials):.2f} | {fmean(tests):.2f} | {per_seed} | {fmean(times):.0f} |",
            flush=True,
        )
