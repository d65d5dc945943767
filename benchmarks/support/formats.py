"""Saves the same records in each input format."""

import csv
import io
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from support.common import write_jsonl
from warcio.warcwriter import WARCWriter


def split_sentences(records: list[dict]) -> list[list[str]]:
    """Tokenizes with regular expressions, for the pretokenized formats."""
    segments = (segment for record in records for segment in re.split(r"(?<=[.!?])\s+|\n+", record["text"]))
    token_lists = (re.findall(r"\w+(?:[-./:'\u2019]+\w+)*|\S", segment) for segment in segments)
    return [words[start : start + 250] for words in token_lists for start in range(0, len(words), 250)]


def write_records(records: list[dict], format: str, path: Path) -> None:
    if format == "jsonl":
        write_jsonl(path, records)
    elif format == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif format in ("csv", "tsv"):
        with path.open("w", encoding="utf-8", newline="") as file:
            rows = [("id", "text"), *((record["id"], record["text"]) for record in records)]
            csv.writer(file, delimiter="," if format == "csv" else "\t").writerows(rows)
    elif format == "text":
        path.write_text("\n\n".join(record["text"] for record in records), "utf-8")
    elif format == "wet":
        with path.open("wb") as file:
            writer = WARCWriter(file, gzip=False)
            for index, record in enumerate(records):
                payload = io.BytesIO(record["text"].encode())
                writer.write_record(writer.create_warc_record(f"urn:page:{index}", "conversion", payload))
    elif format in ("lines", "tokens"):
        path.write_text("\n".join(map(" ".join, split_sentences(records))), "utf-8")
    else:
        blanks = "\t_" * 8
        blocks = (
            "".join(f"{word_id}\t{form}{blanks}\n" for word_id, form in enumerate(words, 1))
            for words in split_sentences(records)
        )
        path.write_text("\n".join(blocks), "utf-8")
