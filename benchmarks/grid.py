"""Times each model, format, output, interface and kind of text, and training. Runs include start-up."""

import argparse
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import count, product
from pathlib import Path

import psutil
from support.common import (
    ANNOTATE,
    COMMAND,
    describe_processor,
    load_documents,
    measure_commands,
    read_word_count,
    sample_documents,
    write_jsonl,
)
from support.formats import write_records
from torch.utils.data import DataLoader

import combo_beam
from combo_beam.corpus.io.discovery import read_treebank
from combo_beam.corpus.readers.formats import FORMATS
from combo_beam.pipeline.worker.subprocesses import SINGLE_THREAD_ENVIRONMENT

SECTIONS = ("start", "models", "formats", "outputs", "interfaces", "texts", "python", "training")
OUTPUTS = (
    "--write conllu",
    "--write parquet",
    "--vectors none",
    "--vectors upos,deprel,word",
    "--exact-vectors",
    "--compress zstd",
    "--compress gzip",
)
_TRANSFORMER_TEXT_DIVISOR = 12
"""A transformer's corpus is smaller by this factor."""
measure_silently = partial(
    measure_commands, stderr=subprocess.DEVNULL, env=os.environ | SINGLE_THREAD_ENVIRONMENT
)


def print_row(name: str, words: int, seconds: float, megabytes: float) -> None:
    print(f"| {name} | {words:,} | {seconds:.1f} | {words / seconds:,.0f} | {megabytes:,.0f} |", flush=True)


class Grid:
    def __init__(self, options: argparse.Namespace, directory: Path) -> None:
        self._options, self._paths = options, (directory / str(index) for index in count())
        self._records = sample_documents(options.data / "text/en", options.words)
        self._corpus = self._write_corpus(self._records)

    def time_start(self) -> None:
        page = next(self._paths).with_suffix(".txt")
        page.write_text(
            " ".join(" ".join(record["text"] for record in self._records[:200]).split()[:500]), "utf-8"
        )
        spacy = "import spacy; spacy.load('en_core_web_sm', exclude=['ner'])('Dogs bark.')"
        commands = {"--help": [*COMMAND, "--help"], "spaCy": [self._options.spacy_python, "-c", spacy]}
        for model in ("en-fast", "en-accurate", "multi"):
            commands[f"parse, {model}"] = [*COMMAND, "parse", "Dogs bark.", "--model", model]
        commands["annotate a page"] = [*ANNOTATE, page, "--output", next(self._paths), "--overwrite"]
        for name, command in commands.items():
            seconds = statistics.median(measure_silently(command).seconds for _ in range(3))
            print(f"| {name} | | {seconds:.2f} | | |")

    def time_models(self) -> None:
        self._print_default_run()
        self._time_annotate("en=en-fast, multi", self._corpus, "--model en=en-fast --model multi")
        small_corpus = self._write_corpus(self._records[: len(self._records) // _TRANSFORMER_TEXT_DIVISOR])
        for model in ("en-accurate", "multi"):
            self._time_annotate(model, small_corpus, f"--model {model}")

    def time_formats(self) -> None:
        for format in FORMATS:
            write_records(self._records, format, corpus := next(self._paths))
            self._time_annotate(format, corpus, f"--format {format}")

    def time_outputs(self) -> None:
        self._print_default_run()
        for options in OUTPUTS:
            self._time_annotate(options, self._corpus, options)

    def time_interfaces(self) -> None:
        words = read_word_count(self._print_default_run())
        self._time_annotate("--workers 1", self._corpus, "--workers 1")
        script = Path(__file__).parent / "support/interfaces.py"
        for interface in ("annotate", "pipe", "Annotate"):
            measurement = measure_silently(
                [sys.executable, script, interface, self._corpus, next(self._paths)]
            )
            print_row(f"{interface}, one core", words, *measurement)
        for options in self._options.runners:
            self._time_annotate(options, self._corpus, options)

    def time_texts(self) -> None:
        data = self._options.data / "text"
        comments = load_documents([data / "en/reddit-goemotions.jsonl.gz"])
        self._time_annotate("short comments", self._write_corpus(comments))
        (directory := next(self._paths)).mkdir()
        for index, comment in enumerate(comments):
            (directory / f"{index}.txt").write_text(comment["text"], "utf-8")
        self._time_annotate("the same, a file each", directory)
        self._time_annotate(
            "long documents", self._write_corpus(load_documents([data / "en/oanc-travel.jsonl.gz"]))
        )
        self._time_annotate(
            "Chinese, multi", self._write_corpus(load_documents(data.glob("multi/*-zh.*"))), "--model multi"
        )

    def time_python(self) -> None:
        nlp = combo_beam.load("en-fast", "cpu")
        warmup_records, unseen_text = (
            self._records[:200],
            " ".join(record["text"] for record in self._records[200:600]),
        )
        list(nlp.pipe(record["text"] for record in warmup_records))
        times = []
        for sentence in dict.fromkeys(re.findall(r"(?<=[.!?] )[A-Z](?:\w+ ){3,9}\w+\.", unseen_text)):
            start_time = time.perf_counter()
            nlp(sentence)
            times.append(time.perf_counter() - start_time)
        print(f"| a short sentence, median of {len(times)} | | {statistics.median(times):.4f} | | |")
        for shuffle, run in product((False, True), (1, 2)):
            dataset = combo_beam.EmbeddingDataset(self._default_run[0], shuffle=shuffle)
            start_time, words, sizes = time.perf_counter(), 0, []
            for batch in DataLoader(dataset, 64, collate_fn=combo_beam.collate):
                words += int(batch["text"]["mask"].numpy().sum())
                sizes.append(psutil.Process().memory_info().rss / 1e6)
            name = f"dataset, {shuffle=}, {run=}; {max(sizes[: len(sizes) // 2]):,.0f} MB in the first half"
            print_row(name, words, time.perf_counter() - start_time, max(sizes))

    def time_training(self) -> None:
        train, dev = (str(self._options.data / f"ud/*-EWT/*-{split}.conllu*") for split in ("train", "dev"))
        options = ["--train", train, "--dev", dev, "--output", next(self._paths), "--set", "epochs=1"]
        words = sum(len(sentence.starts) for sentence in read_treebank([train]))
        print_row(
            "train fast, one epoch, one core", words, *measure_silently([*COMMAND, "train", "fast", *options])
        )

    @cached_property
    def _default_run(self) -> tuple[Path, Sequence[float]]:
        output = next(self._paths)
        return output, measure_silently([*ANNOTATE, self._corpus, "--output", output])

    def _print_default_run(self) -> Path:
        output, measurement = self._default_run
        print_row("default", read_word_count(output), *measurement)
        return output

    def _write_corpus(self, records: Sequence[dict]) -> Path:
        return write_jsonl(next(self._paths).with_suffix(".jsonl"), records)

    def _time_annotate(self, name: str, corpus: Path, options: str = "") -> None:
        output = next(self._paths)
        measurement = measure_silently([*ANNOTATE, corpus, "--output", output, *shlex.split(options)])
        print_row(name, read_word_count(output), *measurement)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with text/en, text/multi and ud/UD_English-EWT")
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--words", type=int, default=1_000_000, help="counted by white space")
    parser.add_argument("--spacy-python", default=".peers/spacy/bin/python")
    parser.add_argument(
        "--runners", nargs="*", default=["--runner pyspark"], help="the options of each runner, quoted"
    )
    arguments = parser.parse_args()
    print(f"{describe_processor()}\n| | Words | Seconds | Words a second | Peak MB |")
    with tempfile.TemporaryDirectory() as temporary:
        grid = Grid(arguments, Path(temporary))
        for section in arguments.sections:
            print(f"| **{section}** | | | | |", flush=True)
            getattr(grid, f"time_{section}")()
