"""Annotates through one Python interface: `interfaces.py INTERFACE CORPUS.jsonl OUTPUT`."""

import json
import sys
from pathlib import Path

import combo_beam

interface, corpus, output = sys.argv[1:]
if interface == "annotate":
    combo_beam.annotate(corpus, output, workers=1, device="cpu", progress=False)
elif interface == "pipe":
    with Path(corpus).open(encoding="utf-8") as lines:
        for _ in combo_beam.load("en-fast", "cpu").pipe(json.loads(line)["text"] for line in lines):
            pass
else:
    import apache_beam as beam

    with beam.Pipeline("FnApiRunner") as pipeline:
        texts = pipeline | beam.io.ReadFromText(corpus) | beam.Map(lambda line: json.loads(line)["text"])
        _ = texts | combo_beam.pipeline.Annotate("en-fast", "cpu")
