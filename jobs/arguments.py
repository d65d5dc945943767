"""Argument types, parsers and help texts that several commands use."""

import os
from collections.abc import Sequence

from combo_beam.corpus.errors import UsageError

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

MODEL_HELP = "Model to use: a shipped name, a directory, a URL or a Hugging Face repository."
LANG_HELP = "Language code of the text. If it is omitted, a multilingual model detects the language."
INFERENCE_DEVICE_HELP = "Device that runs the model: auto, cpu (int8), cpu-float32, cuda or cuda:N."
TRAINING_DEVICE_HELP = "Device to train on: auto, cpu, cuda or cuda:N."
FORMAT_HELP = (
    "Format of the input files: auto (by extension), text, lines, tokens, jsonl, parquet, csv, tsv, conllu, "
    "conllx or wet."
)
PARAGRAPHS_HELP = "Paragraph separator: blank for a blank line, or line for any line break."
ENCODING_HELP = "Character encoding of the input files."
MAX_REJECTED_HELP = "Maximum fraction of the records, and of the bytes, that a complete run may reject."
DEV_HELP = "CoNLL-U file on which the best model is selected. Repeat it for more files."
MODEL_OUTPUT_HELP = "Output directory for the model. The same command resumes from its checkpoint."
CHANGES_HELP = "Override a recipe setting, as key=value. Repeat it for more settings."


def to_path_list(paths: Paths) -> list[str]:
    """Returns `paths`, which is one path or a sequence of paths, as a list of strings."""
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def parse_fraction(value: float | str) -> float:
    """Parses the value of `--max-rejected`.

    Args:
        value: A fraction such as 0.05, or a percentage such as "5%".

    Returns:
        The fraction, from 0 to 1.

    Raises:
        UsageError: `value` is not a number, or is out of range.
    """
    text = str(value).strip()
    try:
        fraction = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        fraction = -1
    if not 0 <= fraction <= 1:
        raise UsageError(f"--max-rejected must be a fraction from 0 to 1, such as 0.05 or 5%, got {text!r}")
    return fraction
