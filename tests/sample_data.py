"""Generates synthetic corpora, and writes them in the input formats."""

import io
import json
import random
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
from warcio.warcwriter import WARCWriter

_SUBJECTS = [
    "The miller",
    "Our neighbours",
    "A grey heron",
    "Nobody",
    "Dr. Ames",
    "The caf\u00e9's owner",
    "We",
]
_VERBS = ["watched", "didn't find", "can't mend", "has sold", "quietly painted", "will bring"]
_OBJECTS = ["the old gate", "{n} barrels", "a well-worn map", "what they left", "$4.{n}", "lot no. {n}"]
_SENTENCE_ENDINGS = [
    " by the river.",
    " on Monday!",
    ", and then it rained.",
    " (as usual).",
    "?",
    " at 5 p.m. today.",
]


def generate_sentence(rng):
    """Returns an English sentence sampled with the `random.Random` `rng`."""
    words = " ".join(rng.choice(phrases) for phrases in (_SUBJECTS, _VERBS, _OBJECTS))
    return words.format(n=rng.randrange(10, 9999)) + rng.choice(_SENTENCE_ENDINGS)


def generate_documents(count, seed=1):
    """Returns `count` records with an `id` and a `text` of one to three paragraphs, determined by `seed`."""
    rng = random.Random(seed)

    def generate_paragraph():
        return " ".join(generate_sentence(rng) for _ in range(rng.randint(1, 4)))

    return [
        {"id": f"doc{index}", "text": "\n\n".join(generate_paragraph() for _ in range(rng.randint(1, 3)))}
        for index in range(count)
    ]


def generate_pairs(count, seed=1):
    """Returns `count` labeled NLI records, determined by `seed`.

    Neither text alone determines whether the label is entailment or neutral.
    """
    rng = random.Random(seed)
    records = []
    for index in range(count):
        subject, other_subject = rng.sample(_SUBJECTS, 2)
        direct_object = rng.choice(_OBJECTS[:3:2])
        label = rng.choice(["entailment", "neutral", "contradiction"])
        verb = "never saw" if label == "contradiction" else "saw"
        premise = f"{subject} saw {direct_object}{rng.choice(_SENTENCE_ENDINGS)}"
        if index % 4 == 0:
            premise += " It was late."
        hypothesis = f"{other_subject if label == 'neutral' else subject} {verb} {direct_object}."
        records.append({"id": f"p{index}", "premise": premise, "hypothesis": hypothesis, "label": label})
    return records


def serialize_jsonl(records):
    """Returns `records` as a JSON Lines string."""
    return "".join(json.dumps(record) + "\n" for record in records)


def serialize_parquet(records, **options):
    """Returns Parquet bytes for `records` (dictionaries or an Arrow table), written with `options`."""
    sink = io.BytesIO()
    pq.write_table(
        records if isinstance(records, pa.Table) else pa.Table.from_pylist(records), sink, **options
    )
    return sink.getvalue()


def serialize_wet(texts, compressed=False):
    """Returns the bytes of a WET file with one record for each of `texts`, gzipped if `compressed`."""
    sink = io.BytesIO()
    writer = WARCWriter(sink, gzip=compressed)
    writer.write_record(writer.create_warcinfo_record("a.wet", {"software": "tests"}))
    for index, text in enumerate(texts):
        payload = io.BytesIO(text.encode())
        writer.write_record(writer.create_warc_record(f"https://example.org/{index}", "conversion", payload))
    return sink.getvalue()


def write_file(path, content):
    """Writes the string or bytes `content` to `path`, creating parent directories, and returns `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_archive(path, members):
    """Writes `members` (content by name) to the zip or tar archive `path`, and returns its root URL."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content)
        return f"zip://::{path}"
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return f"tar://::{path}"


def write_jsonl(path, records):
    """Writes `records` to `path` as JSON Lines, and returns `path`."""
    return write_file(path, serialize_jsonl(records))
