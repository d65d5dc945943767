"""Measures how time and peak memory grow from 0.7 to 7 million words, in each input format."""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.common import ANNOTATE, describe_processor, measure_commands, read_word_count, sample_documents
from support.formats import write_records

from combo_beam.corpus.readers.formats import FORMATS

# The approximate number of syntactic words for each whitespace-separated token.
_WORDS_PER_SPACE = 1.17


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, help="a directory of *.jsonl.gz")
    parser.add_argument("formats", nargs="*", default=list(FORMATS))
    options = parser.parse_args()
    large = sample_documents(options.texts, round(7_000_000 / _WORDS_PER_SPACE))
    small = sample_documents(options.texts, round(700_000 / _WORDS_PER_SPACE))
    print(
        f"{describe_processor()}\n| Format | Words | Seconds | Peak MB | Growth of time | Growth of memory |",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        corpus, output = Path(temporary_directory, "corpus"), Path(temporary_directory, "out")
        for format in options.formats:
            runs = []
            for records in (small, large):
                write_records(records, format, corpus)
                command = [*ANNOTATE, corpus, "--format", format, "--output", output, "--device", "cpu"]
                measurement = measure_commands(command, stderr=subprocess.DEVNULL)
                runs.append((read_word_count(output), *measurement))
                shutil.rmtree(output)
            pairs = list(zip(*runs, strict=True))
            cells = [f"{small_value:,.0f} / {large_value:,.0f}" for small_value, large_value in pairs] + [
                f"{large_value / small_value:.2f}" for small_value, large_value in pairs[1:]
            ]
            print("|", " | ".join([format, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
