"""The `evaluate` function and the `combo-beam evaluate` command."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from combo_beam.corpus.errors import UsageError, sanitize_for_terminal
from combo_beam.jobs.arguments import INFERENCE_DEVICE_HELP, Paths, to_path_list

if TYPE_CHECKING:
    from combo_beam.model.annotator import Annotator


def evaluate(
    gold: Paths,
    *,
    model: "str | Path | Annotator | None" = None,
    system: Paths | None = None,
    raw: bool = False,
    lang: str | None = None,
    by_label: bool = False,
    by_confidence: bool = False,
    device: str = "auto",
) -> dict[str, Any]:
    """Scores a model, or files that are already annotated, with the official UD scorer.

    Args:
        gold: CoNLL-U files with the gold annotation.
        model: Model that annotates the gold sentences: a name or location as for `load`, or an `Annotator`.
            Exactly one of `model` and `system` is required.
        system: CoNLL-U files or directories to score, with the same text as `gold`.
        raw: Whether `model` starts from raw text instead of the gold tokens.
        lang: Language code of `gold`, for a multilingual model. By default, it is inferred from the file
            name or the text.
        by_label: Whether to add the tables `by_upos`, `by_xpos` and `by_deprel`.
        by_confidence: Whether to add `ECE`, the expected calibration error, and the table `by_confidence`.
        device: "auto", "cpu", "cpu-float32", "cuda" or "cuda:N". It is ignored if `model` is an `Annotator`.

    Returns:
        F1 scores in percent by metric name, such as `UPOS` and `LAS`, and the requested tables.

    Raises:
        UsageError: The arguments conflict, a file or the model is invalid, the two texts differ, or
            `by_confidence` is set and trees or confidence values are missing.
    """
    from combo_beam.corpus.io.discovery import read_treebank
    from combo_beam.corpus.sentence_batch import SentenceBatch
    from combo_beam.model.annotator import Annotator, load
    from combo_beam.training.data.treebanks import infer_treebank_language
    from combo_beam.training.evaluation.scorer import Scorer

    if (model is None) == (system is None):
        raise UsageError(f"expected either --model or --system, got {'neither' if model is None else 'both'}")
    if raw and model is None:
        raise UsageError("--raw requires --model, got --system")
    gold_sentences = read_treebank(to_path_list(gold))
    scorer = Scorer(gold_sentences)
    if system is not None:
        predictions = SentenceBatch.from_pretokenized(read_treebank(to_path_list(system)))
    else:
        annotator = model if isinstance(model, Annotator) else load(str(model), device)
        language = lang or infer_treebank_language(gold_sentences)
        predictions = scorer.annotate_gold_input(annotator.for_language(language), raw)
    scores = scorer.compute_scores(predictions, by_label)
    if by_confidence:
        scores |= scorer.score_confidence(predictions)
    return scores


def run_command(
    gold: Annotated[str, typer.Argument(help="CoNLL-U file with the gold annotation.")],
    model: Annotated[str | None, typer.Option(help="Annotate the gold sentences with this model.")] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Start from raw text, not from the gold tokens.")
    ] = False,
    lang: Annotated[
        str | None,
        typer.Option(help="Language code of the gold file.", show_default="inferred from its name or text"),
    ] = None,
    system: Annotated[
        str | None, typer.Option(help="Score this CoNLL-U file or directory instead of a model.")
    ] = None,
    by_label: Annotated[bool, typer.Option("--by-label", help="Also score each tag and relation.")] = False,
    by_confidence: Annotated[
        bool,
        typer.Option(
            "--by-confidence", help="Also report the calibration error, and LAS at each confidence threshold."
        ),
    ] = False,
    device: Annotated[str, typer.Option(help=INFERENCE_DEVICE_HELP)] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as one JSON object.")] = False,
) -> None:
    """Score a model or a file with the official UD scorer."""
    scores = evaluate(
        gold,
        model=model,
        system=system,
        raw=raw,
        lang=lang,
        by_label=by_label,
        by_confidence=by_confidence,
        device=device,
    )
    print(json.dumps(scores) if as_json else "\n".join(_format_score_lines(scores)))


def _format_score_lines(scores: dict[str, Any]) -> Iterator[str]:
    for name, value in scores.items():
        if not isinstance(value, dict):
            yield f"{name:<10}{value:7.2f}"
        elif name == "by_confidence":
            yield "\nConfidence at least    Kept     LAS"
            yield from (
                f"{threshold:>19}{row['kept']:8.2f}{row['LAS']:8.2f}" for threshold, row in value.items()
            )
        elif value:
            width = max(10, *map(len, value))
            yield f"\n{name.removeprefix('by_').upper():<{width}}    Gold  System  Precision  Recall      F1"
            for label, row in value.items():
                cells = "{gold:8}{system:8}{precision:11.2f}{recall:8.2f}{f1:8.2f}".format(**row)
                yield f"{sanitize_for_terminal(label):<{width}}{cells}"
