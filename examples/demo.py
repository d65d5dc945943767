"""Annotates the sample texts, and prints the shortest sentence and the output files."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import combo_beam

OUTPUT_DIRECTORY = Path("demo-output")

run_summary = combo_beam.annotate(Path(__file__).parent / "texts", OUTPUT_DIRECTORY, overwrite=True)
print(
    f"Annotated {run_summary['counts']['words']} words in {run_summary['counts']['sentences']} sentences.\n"
)

row = min(pq.read_table(OUTPUT_DIRECTORY / "parquet").to_pylist(), key=lambda row: len(row["form"]))
print(row["text"], "\n")
print(combo_beam.load("en-fast")(row["text"])[0].to_tree())
for column in ("upos_vector", "deprel_vector"):
    print(f"{column}: {np.array(row[column]).shape}")

print("\nOutput:")
for path in sorted(OUTPUT_DIRECTORY.glob("[!.]*/*")):
    print(f"  {path}")
