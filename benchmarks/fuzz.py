"""Coverage-guided fuzzing of one parser: `fuzz.py TARGET [LIBFUZZER OPTIONS]`. Needs atheris."""

import io
import sys
import tempfile
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["combo_beam", "warcio"]):
    from combo_beam.corpus.errors import CorruptInputError
    from combo_beam.corpus.readers.base import InputSource, ReadOptions
    from combo_beam.corpus.readers.formats import FORMATS
    from combo_beam.corpus.records import PretokenizedSentence, RawTextRecord
    from combo_beam.corpus.sentence_batch import SentenceBatch
    from combo_beam.corpus.unicode import has_words, split_words
    from combo_beam.corpus.writers.conllu import to_conllu
    from combo_beam.model.segmentation.pretokenizer import pretokenize_paragraphs

TEXT = (
    "\ufeffIt's 5 p.m.\r\n\r\nSee http://a.b/c(d), x@y.z \U0001f469\u200d\U0001f52c e\u0301\u2029\u6cb3\u3002"
)
WORD = "\tdo\tdo\tAUX\t_\tA=B\t0\troot\t_\tSpaceAfter=No\n"
CONLLU = f"# newdoc id = a\n# sent_id = 1\n# text = do\n0.1{WORD}1-2{WORD}1{WORD}2{WORD}2.1{WORD}\n1{WORD}"
JSONL = '{"id": 1, "text": "Hi \\ud83d.", "a": {"b": [1.5e999, null, NaN]}}\n{"text": null}\n'
TABLE = 'A title\n\nid,text,other\r\n1,"Two\r\nlines, ""quoted""",x\n2\t;|, y,\nid,text,other\n3,"open'
WET = "WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: a\r\nContent-Length: 3\r\n\r\nHi.\r\n\r\n" * 2


def fuzz_reader(formats: list[str], data: bytes) -> None:
    """The first byte chooses the format and the size of a block."""
    choice = int.from_bytes(data[:1])
    options = ReadOptions(
        block_size=4 + choice // 4,
        comment_keys=("a.b",),
        paragraphs="line" if choice & 2 else None,
        text_key=("text", "other") if choice & 4 and "csv" in formats else "text",
        quoting=(None, None, "csv", "none")[choice >> 6],
    )
    reader = FORMATS[formats[choice % len(formats)]].read
    try:
        records = [
            record for block in reader(InputSource("a", io.BytesIO(data[1:]), options)) for record in block()
        ]
    except CorruptInputError:
        return
    for record in records:
        if isinstance(record, RawTextRecord):
            assert has_words(record.text)
            (record.text + record.origin.doc_id + record.origin.meta + record.origin.comments).encode()
    if sentences := [record for record in records if isinstance(record, PretokenizedSentence)]:
        assert to_conllu(SentenceBatch.from_pretokenized(sentences).assign_sentence_ids()).count(
            b"\n\n"
        ) == len(sentences)


def fuzz_pretokenizer(data: bytes) -> None:
    if has_words(text := data.decode(errors="ignore")):
        pretokens = pretokenize_paragraphs([text])
        assert "".join(pretokens.types[index] for index in pretokens.type_ids) == "".join(split_words(text))


TARGETS = {
    "text": (partial(fuzz_reader, ["text"]), TEXT),
    "lines": (partial(fuzz_reader, ["lines", "tokens"]), TEXT),
    "jsonl": (partial(fuzz_reader, ["jsonl"]), JSONL),
    "conllu": (partial(fuzz_reader, ["conllu", "conllx"]), CONLLU),
    "wet": (partial(fuzz_reader, ["wet"]), WET),
    "table": (partial(fuzz_reader, ["csv", "tsv"]), TABLE),
    "atoms": (fuzz_pretokenizer, TEXT),
}


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__} Targets: {', '.join(TARGETS)}")
    target, example = TARGETS[sys.argv[1]]
    seeds = Path(tempfile.mkdtemp(prefix="fuzz-"))
    for choice in "<=":
        (seeds / str(ord(choice))).write_bytes((choice + example).encode())
    options = ["-max_total_time=600", "-timeout=20", "-seed=1", f"-artifact_prefix={seeds}/", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], *options, str(seeds)], lambda data: target(data))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
