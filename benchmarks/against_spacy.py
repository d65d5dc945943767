"""Times default `annotate` beside spaCy's en_core_web_sm without NER, on all cores, start-up included."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from stages import print_stages
from support.chart import draw_chart
from support.common import (
    ANNOTATE,
    describe_processor,
    load_documents,
    measure_commands,
    read_word_count,
    write_jsonl,
)

import combo_beam
from combo_beam.pipeline.worker.resources import count_usable_cores
from combo_beam.pipeline.worker.subprocesses import SINGLE_THREAD_ENVIRONMENT

_TRANSFORMER_TEXT_DIVISOR = 12
"""A transformer's corpus is smaller by this factor, so that it runs about as long as en-fast."""


def split_evenly(records: list[dict], count: int) -> list[list[str]]:
    """Returns `count` lists of paragraphs that have about the same number of characters."""
    shards, sizes = [[] for _ in range(count)], [0] * count
    for record in records:
        for paragraph in filter(str.strip, record["text"].split("\n\n")):
            smallest = sizes.index(min(sizes))
            shards[smallest].append(paragraph)
            sizes[smallest] += len(paragraph)
    return shards


def run_benchmark(options: argparse.Namespace, directory: Path) -> None:
    records, core_count = load_documents(options.texts), count_usable_cores()
    small_corpus = write_jsonl(directory / "some.jsonl", records[: len(records) // _TRANSFORMER_TEXT_DIVISOR])
    corpora = {
        "en-fast": write_jsonl(directory / "all.jsonl", records),
        "en-accurate": small_corpus,
        "multi": small_corpus,
    }
    outputs = {model: (options.keep or directory) / model for model in corpora}
    spacy_commands = []
    for index, shard in enumerate(split_evenly(records, core_count)):
        (directory / f"{index}.json").write_text(json.dumps(shard))
        worker = Path(__file__).parent / "support/spacy_worker.py"
        spacy_commands.append([options.spacy_python, worker, directory / f"{index}.json"])

    for model in corpora:
        combo_beam.fetch_model(model)
    print(f"{describe_processor()}; {core_count} cores; {len(records):,} documents.", flush=True)
    measurements = defaultdict(list)
    for round_number in range(1, options.rounds + 1):
        for model, corpus in corpora.items():
            command = [
                *ANNOTATE,
                corpus,
                f"--model={model}",
                "-o",
                outputs[model],
                "--overwrite",
                "--device=cpu",
            ]
            measurements[model].append(measure_commands(command, stderr=subprocess.DEVNULL))
        measurements["spaCy"].append(
            measure_commands(*spacy_commands, env=os.environ | SINGLE_THREAD_ENVIRONMENT)
        )
        print(
            f"Round {round_number}:",
            ", ".join(f"{name} {runs[-1].seconds:.1f} s" for name, runs in measurements.items()),
            flush=True,
        )

    word_counts = {name: read_word_count(outputs.get(name, outputs["en-fast"])) for name in measurements}
    speeds = {
        name: word_counts[name] / statistics.median(measurement.seconds for measurement in runs)
        for name, runs in measurements.items()
    }
    print("Medians, in words as combo-beam counts them:")
    for name, speed in speeds.items():
        print(
            f"  {name:<12}{word_counts[name]:10,} words,{speed:7,.0f} a second, "
            f"{speed / speeds['spaCy']:.3f} times spaCy, "
            f"at most {max(measurement.megabytes for measurement in measurements[name]):,.0f} MB a process",
            flush=True,
        )
    if options.chart:
        scores = {
            model: combo_beam.evaluate(options.gold, model=model, device="cpu")["LAS"] for model in corpora
        }
        draw_chart(
            {model: (las, speeds[model]) for model, las in scores.items()},
            speeds["spaCy"],
            f"{core_count} cores, {describe_processor()}",
            options.chart,
        )
    print_stages(str(corpora["en-fast"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, nargs="+", help="*.jsonl.gz files that no model was trained on")
    parser.add_argument("--spacy-python", required=True, help="an interpreter that has spaCy and the model")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a directory for combo-beam's output")
    parser.add_argument("--chart", type=Path, help="a file for the chart of LAS against speed")
    parser.add_argument("--gold", type=Path, help="the treebank on which the chart's LAS is measured")
    if bool((arguments := parser.parse_args()).chart) != bool(arguments.gold):
        parser.error("--chart and --gold go together")
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(arguments, Path(temporary_directory))
