"""Trains `fast` for four minutes on 800 sentences of each treebank: `small_treebanks.py DIRECTORY...`."""

import gzip
import sys
import tempfile
from pathlib import Path

from support.common import COMMAND, measure_commands

import combo_beam

TRAIN_SENTENCES, DEV_SENTENCES, MINUTES = 800, 250, 4
METRICS = ("Words", "Sentences", "UPOS", "Lemmas", "LAS", "ELAS")


def read_sentences(directory: Path, split: str) -> list[str]:
    texts = (gzip.decompress(path.read_bytes()).decode() for path in directory.glob(f"*-{split}.conllu.gz"))
    return [block + "\n\n" for text in texts for block in text.strip().split("\n\n")]


def print_row(directory: Path, temporary_directory: Path) -> None:
    """Without a training set, the start of dev is the training data, and the rest selects the model."""
    train, dev = read_sentences(directory, "train"), read_sentences(directory, "dev")
    if not train:
        train, dev = dev, dev[TRAIN_SENTENCES:]
    (temporary_directory / "train.conllu").write_text("".join(train[:TRAIN_SENTENCES]), "utf-8")
    (temporary_directory / "dev.conllu").write_text("".join(dev[:DEV_SENTENCES]), "utf-8")
    options = [
        "--train",
        "train.conllu",
        "--dev",
        "dev.conllu",
        "--output",
        "model",
        "--max-minutes",
        MINUTES,
    ]
    measurement = measure_commands([*COMMAND, "train", "fast", *options], cwd=temporary_directory)
    scores = combo_beam.evaluate(
        list(directory.glob("*-test.conllu.gz")), model=temporary_directory / "model", raw=True
    )
    values = (f"{scores[metric]:.2f}" if metric in scores else "" for metric in METRICS)
    print("|", " | ".join([directory.name, f"{measurement.seconds:.0f}", *values]), "|", flush=True)


if __name__ == "__main__":
    print("| Treebank | Seconds |", " | ".join(METRICS), "|")
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary:
            print_row(Path(name), Path(temporary))
