"""The `parse` function and the `combo-beam parse` command."""

import io
import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from combo_beam.corpus.errors import UsageError
from combo_beam.jobs.arguments import INFERENCE_DEVICE_HELP, LANG_HELP, MODEL_HELP

if TYPE_CHECKING:
    from combo_beam.corpus.views import Document


def parse(
    text: str,
    *,
    model: str = "en-fast",
    lang: str | None = None,
    misc_confidence: bool = False,
    device: str = "cpu",
) -> "Document":
    """Loads a model and annotates one text.

    Every call loads the model. To annotate several texts, reuse the `Annotator` that `load` returns.

    Args:
        text: The raw text.
        model: A shipped name, a directory, a URL or a Hugging Face repository.
        lang: Language code of `text`. By default, a multilingual model detects the language.
        misc_confidence: Whether to also write each word's confidence to the MISC column.
        device: "cpu" (int8), "cpu-float32", "cuda", "cuda:N" or "auto".

    Returns:
        The annotated document.

    Raises:
        UsageError: The model cannot be loaded, or `lang` or `device` is invalid.
    """
    from combo_beam.model.annotator import load

    return load(model, device, misc_confidence=misc_confidence, lang=lang)(text)


def run_command(
    text: Annotated[str, typer.Argument(help="Text to annotate, or - to read standard input.")] = "-",
    model: Annotated[str, typer.Option(help=MODEL_HELP)] = "en-fast",
    lang: Annotated[str | None, typer.Option(help=LANG_HELP)] = None,
    tree: Annotated[
        bool, typer.Option("--tree", help="Print each sentence as a tree instead of CoNLL-U.")
    ] = False,
    misc_confidence: Annotated[
        bool, typer.Option("--misc-confidence", help="Write each word's confidence to the MISC column.")
    ] = False,
    device: Annotated[str, typer.Option(help=INFERENCE_DEVICE_HELP)] = "cpu",
) -> None:
    """Annotate a short text and print the result."""
    from combo_beam.corpus.io.streams import find_utf16_mismatch

    data = sys.stdin.buffer.read() if text == "-" else os.fsencode(text)
    if find_utf16_mismatch(data, "utf-8"):
        raise UsageError(
            "the text looks like UTF-16, not UTF-8; `annotate` reads other encodings with --encoding"
        )
    try:
        content = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeError:
        raise UsageError(
            "the text is not valid UTF-8; `annotate` reads other encodings with --encoding"
        ) from None
    document = parse(content, model=model, lang=lang, misc_confidence=misc_confidence, device=device)
    output_text = "\n".join(sentence.to_tree() for sentence in document) if tree else document.to_conllu()
    sys.stdout.buffer.write(output_text.encode())
