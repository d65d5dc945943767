"""Annotates a shuffled multilingual corpus in one routed run, and checks its text and languages."""

import argparse
import gzip
import json
import random
import re
import subprocess
import tempfile
import unicodedata
from collections import defaultdict
from pathlib import Path

import pyarrow.dataset
import regex
from support.common import ANNOTATE, describe_processor, measure_commands, read_word_count, write_jsonl

import combo_beam


def remove_separators(text: str) -> str:
    return unicodedata.normalize("NFC", regex.sub(r"[\s\p{Cc}\u200b\ufeff]", "", text))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="+", help="each in one language: as in ntrex-de.jsonl.gz, or else English")
parser.add_argument("--every", type=int, default=1, help="take only every n-th document")
options = parser.parse_args()
records = [
    {"text": json.loads(line)["text"], "expected_lang": match[1] if match else "en"}
    for file in options.files
    for match in [re.search(r"-([a-z]{2})\.jsonl", file)]
    for line in gzip.decompress(Path(file).read_bytes()).splitlines()
]
records = records[:: options.every]
random.Random(0).shuffle(records)
with tempfile.TemporaryDirectory() as temporary_directory:
    corpus = write_jsonl(
        Path(temporary_directory, "mixed.jsonl"),
        [record | {"id": index} for index, record in enumerate(records)],
    )
    output = Path(temporary_directory, "out")
    measurement = measure_commands(
        [
            *ANNOTATE,
            corpus,
            "--output",
            output,
            "--model",
            "en=en-fast",
            "--model",
            "multi",
            "--device",
            "cpu",
        ],
        stderr=subprocess.DEVNULL,
    )
    print(
        f"{describe_processor()}: {read_word_count(output):,} words in {measurement.seconds:.0f} s, "
        f"{measurement.megabytes:,.0f} MB a process"
    )
    rows = pyarrow.dataset.dataset(output / "parquet").to_table(["doc_id", "lang", "text"]).to_pylist()

texts, languages = defaultdict(str), {}
for row in rows:
    texts[int(row["doc_id"])] += row["text"]
    languages[int(row["doc_id"])] = row["lang"]
intact_count = sum(
    remove_separators(texts[index]) == remove_separators(record["text"])
    for index, record in enumerate(records)
)
trained_languages = combo_beam.list_models("multi")[0]["languages"]
is_correct = [
    languages[index] == record["expected_lang"]
    for index, record in enumerate(records)
    if record["expected_lang"] in trained_languages
]
print(
    f"{len({record['expected_lang'] for record in records})} languages; "
    f"{intact_count:,} of {len(records):,} documents lost no character"
)
print(
    f"{sum(is_correct):,} of the {len(is_correct):,} in trained languages have the expected code: "
    f"{sum(is_correct) / len(is_correct):.1%}"
)
