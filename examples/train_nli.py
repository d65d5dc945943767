"""Trains an entailment classifier on a table of sentence pairs.

    python examples/train_nli.py examples/pairs.tsv nli-demo

The table has the columns premise, hypothesis and label. Every fifth row goes to the dev set.
"""

import sys
from pathlib import Path

import combo_beam

table_path, directory = map(Path, sys.argv[1:])
header, *rows = table_path.read_bytes().splitlines(keepends=True)
directory.mkdir(parents=True, exist_ok=True)
splits = {"train": [row for index, row in enumerate(rows) if index % 5 != 0], "dev": rows[::5]}
for split, split_rows in splits.items():
    (directory / f"{split}.tsv").write_bytes(b"".join([header, *split_rows]))
    combo_beam.annotate(
        directory / f"{split}.tsv",
        directory / split,
        text_key=["premise", "hypothesis"],
        vectors="upos,deprel,word",
        write="parquet",
    )

scores = combo_beam.train_nli(directory / "train", directory / "dev", directory / "classifier")
print(f"Dev accuracy: {scores['accuracy']}%")
pairs = [("A dog is running.", "No dog is running.")]
for prediction in combo_beam.predict_nli(directory / "classifier", pairs):
    print(prediction)
