"""The natural language inference (NLI) functions and the `combo-beam nli` commands."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from combo_beam.corpus.errors import MissingKeyError, UsageError, sanitize_for_terminal

if TYPE_CHECKING:
    from combo_beam.training.downstream.dataset import Example
    from combo_beam.training.downstream.nli.classifier import NliClassifier

DirectoryPath = str | os.PathLike[str]

app = typer.Typer(help="Train and use an entailment classifier on exported vectors.", no_args_is_help=True)


def train_nli(
    train: DirectoryPath,
    dev: DirectoryPath,
    output: DirectoryPath,
    *,
    label_key: str = "label",
    classifier: str = "aligning",
    vectors: str | Sequence[str] | None = None,
    epochs: int | None = None,
    seed: int = 1,
    device: str = "auto",
) -> dict[str, Any]:
    """Trains an NLI classifier on the exported vectors of text pairs, and saves it.

    Args:
        train: Output directory of `annotate` with the labeled pairs to train on.
        dev: Output directory of `annotate` with the labeled pairs on which the best epoch is selected.
        output: A new or empty directory or URL for the classifier.
        label_key: Field that holds the label. Pairs with no label or an empty text are skipped.
        classifier: The architecture: "aligning", "transformer", "max" or "mean".
        vectors: Vectors to use, from "upos", "deprel" and "word". Defaults to all that `train` has. With
            "word" alone, the classifier uses neither morphosyntax nor the tree.
        epochs: Number of passes over `train`. By default, it depends on the number of pairs.
        seed: Random seed for the initial weights and the order of the pairs.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        The scores on `dev`, as `evaluate_nli` returns them.

    Raises:
        UsageError: An argument is invalid, `output` is not empty, or the data lacks pairs, labels or the
            requested vectors.
    """
    from combo_beam.training.downstream.nli.launcher import run_nli_training

    return run_nli_training(
        train,
        dev,
        output,
        label_key=label_key,
        architecture=classifier,
        vectors=vectors,
        epochs=epochs,
        seed=seed,
        device=device,
    )


def evaluate_nli(
    classifier: DirectoryPath, pairs: DirectoryPath, *, label_key: str | None = None, device: str = "auto"
) -> dict[str, Any]:
    """Scores an NLI classifier on labeled pairs.

    Args:
        classifier: Directory or URL that `train_nli` wrote.
        pairs: Output directory of `annotate` with labeled pairs, from the same model as the training data.
        label_key: Field that holds the label. Defaults to the one used in training.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        `accuracy` in percent, the counts `pairs` and `skipped`, and the confusion matrix as
        `confusion[gold_label][predicted_label]`.

    Raises:
        UsageError: The classifier cannot be read, or `pairs` has no labeled pairs or has the vectors of
            another model.
    """
    from combo_beam.model.backends.devices import resolve_torch_device
    from combo_beam.training.downstream.nli.classifier import NliClassifier

    nli_classifier = NliClassifier.load(classifier, resolve_torch_device(device))
    return nli_classifier.evaluate(nli_classifier.open_dataset(pairs), label_key or nli_classifier.label_key)


def predict_nli(
    classifier: DirectoryPath,
    pairs: DirectoryPath | Iterable[tuple[str, str]],
    *,
    model: str | None = None,
    device: str = "auto",
) -> Iterator[dict[str, Any]]:
    """Predicts the label of each text pair with an NLI classifier.

    Args:
        classifier: Directory or URL that `train_nli` wrote.
        pairs: An output directory of `annotate`, a file with the same columns as the training data, or
            `(premise, hypothesis)` strings. A file and strings are annotated with the training settings.
        model: Current location of the model that annotated the training data, if it has moved.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        An iterator of dictionaries with the keys `id`, `label` and `probabilities`, in input order.

    Raises:
        UsageError: The classifier cannot be read. During iteration, if `pairs` is invalid or the model
            differs from the one that annotated the training data.
        IncompleteError: During iteration, if a file of pairs cannot be annotated completely.
    """
    from combo_beam.model.backends.devices import resolve_torch_device
    from combo_beam.training.downstream.nli.classifier import NliClassifier

    nli_classifier = NliClassifier.load(classifier, resolve_torch_device(device))
    models = model or nli_classifier.model_addresses
    if isinstance(pairs, str | os.PathLike):
        return nli_classifier.predict(_read_examples(nli_classifier, os.fspath(pairs), models, device))
    from combo_beam.training.downstream.nli.pair_annotation import annotate_raw_pairs

    return nli_classifier.predict(annotate_raw_pairs(nli_classifier, pairs, models, device))


def _read_examples(
    nli_classifier: NliClassifier, path: str, models: Sequence[str], device: str
) -> Iterator[Example]:
    """Yields the examples of the output directory at `path`, or annotates the file at `path` first."""
    from combo_beam.corpus.io.locations import Location
    from combo_beam.corpus.io.storage import Storage
    from combo_beam.corpus.output import layout
    from combo_beam.jobs.annotate import annotate

    if Storage(Location.parse(path)).is_file(layout.RUN_SUMMARY_FILE):
        yield from nli_classifier.open_dataset(path)
        return
    settings = nli_classifier.annotation_metadata["settings"]
    setting_names = ("text-key", "id-key", "paragraphs", "lang", "lang-key", "exact-vectors")
    options = {name.replace("-", "_"): settings[name] for name in setting_names}
    options |= {"vectors": list(nli_classifier.config.vector_sizes), "write": "parquet", "max_rejected": 0}
    with tempfile.TemporaryDirectory() as temp_directory:
        while True:
            try:
                annotate(path, Path(temp_directory, "pairs"), model=models, device=device, **options)
                break
            except MissingKeyError as error:
                # Unlike the training data, new pairs may lack the ID and language fields.
                if error.option not in ("--id-key", "--lang-key"):
                    raise
                del options[error.option.removeprefix("--").replace("-", "_")]
        yield from nli_classifier.open_dataset(Path(temp_directory, "pairs"))


_Classifier = Annotated[
    str, typer.Argument(help="Classifier directory that `nli train` wrote.", show_default=False)
]
_Device = Annotated[str, typer.Option(help="Device that runs the classifier: auto, cpu, cuda or cuda:N.")]


@app.command("train")
def run_train_command(
    context: typer.Context,
    train: Annotated[str, typer.Option(help="Output directory of `annotate` with the pairs to train on.")],
    dev: Annotated[
        str, typer.Option(help="Output directory of `annotate` with the pairs that select the best epoch.")
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", help="New or empty directory or URL for the classifier.")
    ],
    label_key: Annotated[str, typer.Option(help="Field that holds the label.")] = "label",
    classifier: Annotated[
        str, typer.Option(help="Architecture of the classifier: aligning, transformer, max or mean.")
    ] = "aligning",
    vectors: Annotated[
        str | None,
        typer.Option(
            help="Vectors to use, comma-separated, from upos, deprel and word.",
            show_default="all that --train has",
        ),
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(help="Number of passes over the pairs.", show_default="depends on the number of pairs"),
    ] = None,
    seed: Annotated[
        int, typer.Option(help="Random seed for the initial weights and the order of the pairs.")
    ] = 1,
    device: _Device = "auto",
) -> None:
    """Train a classifier on annotated pairs."""
    scores = train_nli(**context.params)
    print(f"Saved {sanitize_for_terminal(output)}.\nDev: {_format_accuracy(scores)}")


@app.command("evaluate")
def run_evaluate_command(
    classifier: _Classifier,
    pairs: Annotated[
        str, typer.Argument(help="Output directory of `annotate` with labeled pairs.", show_default=False)
    ],
    label_key: Annotated[
        str | None, typer.Option(help="Field that holds the label.", show_default="as in training")
    ] = None,
    device: _Device = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as one JSON object.")] = False,
) -> None:
    """Score a classifier on labeled pairs."""
    scores = evaluate_nli(classifier, pairs, label_key=label_key, device=device)
    if as_json:
        print(json.dumps(scores))
        return
    print(_format_accuracy(scores))
    for gold_label, row in scores["confusion"].items():
        counts = ", ".join(f"{predicted_label} {count:,}" for predicted_label, count in row.items())
        print(sanitize_for_terminal(f"  {gold_label} was predicted as: {counts}"))


@app.command("predict")
def run_predict_command(
    classifier: _Classifier,
    pairs: Annotated[
        list[str],
        typer.Argument(
            help="Pairs to label: an output directory of `annotate`, a file, or a premise and a hypothesis.",
            show_default=False,
        ),
    ],
    model: Annotated[
        str | None,
        typer.Option(help="Location of the model that annotated the training data, if it has moved."),
    ] = None,
    device: _Device = "auto",
) -> None:
    """Predict the labels of pairs and print them as JSON Lines."""
    if len(pairs) > 2:
        raise UsageError(
            "expected one directory or file, or a premise and a hypothesis, each in quotes, "
            f"got {len(pairs)} arguments"
        )
    pair_source = pairs[0] if len(pairs) == 1 else [(pairs[0], pairs[1])]
    for prediction in predict_nli(classifier, pair_source, model=model, device=device):
        print(json.dumps(prediction))


def _format_accuracy(scores: dict[str, Any]) -> str:
    suffix = f"; {scores['skipped']:,} more lack a label or a text" if scores["skipped"] else ""
    return f"accuracy {scores['accuracy']:.2f} on {scores['pairs']:,} pairs{suffix}"
