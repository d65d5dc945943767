"""Runs spaCy on one core's shard of the benchmark text, which is a JSON list of paragraphs."""

import json
import sys
from pathlib import Path

import spacy

nlp = spacy.load("en_core_web_sm", exclude=["ner"])
for _ in nlp.pipe(json.loads(Path(sys.argv[1]).read_text()), batch_size=128):
    pass
