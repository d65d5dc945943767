"""The `distill` function and the `combo-beam distill` command."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from combo_beam.corpus.errors import OutputConflictError, UsageError
from combo_beam.jobs.annotate import annotate
from combo_beam.jobs.arguments import (
    CHANGES_HELP,
    DEV_HELP,
    ENCODING_HELP,
    FORMAT_HELP,
    MAX_REJECTED_HELP,
    MODEL_OUTPUT_HELP,
    PARAGRAPHS_HELP,
    Paths,
    to_path_list,
)
from combo_beam.jobs.console_output import describe_training


def distill(
    texts: Paths,
    train: Paths,
    dev: Paths,
    output: str | Path,
    *,
    teacher: str | Path = "en-accurate",
    recipe: str | Path = "fast",
    labels: str | Path | None = None,
    max_minutes: float | None = None,
    base: str | Path | None = None,
    changes: Sequence[str] = (),
    device: str = "auto",
    **reading: Any,
) -> dict[str, Any]:
    """Annotates `texts` with a teacher model, then trains a student model on the result and on a treebank.

    The same call resumes either stage.

    Args:
        texts: Unlabeled text: one or more files, directories, globs or fsspec URLs.
        train: CoNLL-U or CoNLL-X files to train on, in addition to the teacher's annotation.
        dev: CoNLL-U or CoNLL-X files on which the best model is selected.
        output: Local directory for the student model and its checkpoint.
        teacher: Model that annotates `texts`: a shipped name, a directory, a URL or a Hugging Face
            repository.
        recipe: Recipe for the student model: a shipped name or a TOML file. It must not be multilingual.
        labels: Output directory for the teacher's annotation, outside `output`. Defaults to `output` with
            the suffix `-labels`. A complete one is reused.
        max_minutes: Time budget for training. It does not include the teacher's annotation.
        base: Model that initializes the student, as `--from` in the command.
        changes: Recipe overrides of the form `key=value`, as `--set` in the command.
        device: Device for both stages: "auto", "cpu", "cuda" or "cuda:N".
        **reading: Keyword arguments of `annotate` for the first stage, such as `format`, `text_key`,
            `paragraphs`, `encoding`, `limit`, `max_rejected` and `workers`.

    Returns:
        The student's dev scores, as `train` returns them.

    Raises:
        UsageError: An argument, the recipe or the treebank is invalid, the teacher does not match the
            student's targets, `labels` holds another run, or `texts` contain no words.
        IncompleteError: The annotation of `texts` is not complete. The same call resumes it.
    """
    from combo_beam.corpus.io.locations import Location
    from combo_beam.model.bundles.storage import read_bundle
    from combo_beam.training.data.treebanks import infer_treebank_language
    from combo_beam.training.distillation import DistillationData, check_teacher
    from combo_beam.training.recipe import load_recipe
    from combo_beam.training.run_config import TrainingRunConfig
    from combo_beam.training.trainer import Trainer

    loaded_recipe = load_recipe(str(recipe), changes)
    if loaded_recipe.multilingual:
        raise UsageError(f"distill trains on one language, but recipe {recipe} has multilingual=true")
    run_config = TrainingRunConfig.from_arguments(
        loaded_recipe, to_path_list(train), to_path_list(dev), output, max_minutes, base, device
    )
    labels = str(labels or f"{run_config.output_directory.resolve()}-labels")
    if Path(Location.parse(labels).url).is_relative_to(Location.parse(output).url):
        raise UsageError(f"--labels must be outside the output directory {output}, got {labels}")
    teacher_bundle = read_bundle(str(teacher))
    check_teacher(teacher_bundle, run_config.signature)
    if teacher_bundle.is_multilingual:
        reading["lang"] = infer_treebank_language(run_config.treebanks[0].train)
    _annotate_with_teacher(texts, labels, model=teacher, device=device, **reading)
    start_time = time.monotonic()
    distillation_data = DistillationData(
        conllu_url=Location.parse(labels).join("conllu").reveal_url(),
        teacher_fingerprint=teacher_bundle.fingerprint,
        credits=teacher_bundle.metadata["credits"],
    )
    return Trainer(run_config, distillation_data).run(start_time).metadata["dev_scores"]


def _annotate_with_teacher(texts: Paths, labels: str, **options: Any) -> None:
    try:
        run_summary = annotate(texts, labels, write="conllu", vectors="none", compress="gzip", **options)
    except OutputConflictError as error:
        raise UsageError(f"{error.problem}; choose another --labels directory") from error
    if not run_summary["counts"]["words"]:
        raise UsageError("the texts contain no words to train on")


def run_command(
    context: typer.Context,
    texts: Annotated[
        list[str],
        typer.Argument(help="Unlabeled text: files, directories, globs or URLs.", show_default=False),
    ],
    train: Annotated[
        list[str],
        typer.Option(help="CoNLL-U file to train on, in addition to the text. Repeat it for more files."),
    ],
    dev: Annotated[list[str], typer.Option(help=DEV_HELP)],
    output: Annotated[str, typer.Option("--output", "-o", help=MODEL_OUTPUT_HELP)],
    teacher: Annotated[str, typer.Option(help="Teacher model, which annotates the text.")] = "en-accurate",
    recipe: Annotated[
        str, typer.Option(help="Recipe for the student model: a shipped name or a TOML file.")
    ] = "fast",
    labels: Annotated[
        str | None,
        typer.Option(help="Output directory for the teacher's annotation.", show_default="OUTPUT-labels"),
    ] = None,
    max_minutes: Annotated[
        float | None, typer.Option(help="Time budget for training, not including the teacher's annotation.")
    ] = None,
    base: Annotated[str | None, typer.Option("--from", help="Model that initializes the student.")] = None,
    changes: Annotated[list[str] | None, typer.Option("--set", help=CHANGES_HELP)] = None,
    device: Annotated[
        str, typer.Option(help="Device to annotate and train on: auto, cpu, cuda or cuda:N.")
    ] = "auto",
    format: Annotated[str, typer.Option(help=FORMAT_HELP)] = "auto",
    text_key: Annotated[
        str | None,
        typer.Option(help="Field that holds the text; dots select nested fields.", show_default="text"),
    ] = None,
    paragraphs: Annotated[
        str | None, typer.Option(help=PARAGRAPHS_HELP, show_default="blank; line for WET")
    ] = None,
    encoding: Annotated[str, typer.Option(help=ENCODING_HELP)] = "utf-8",
    limit: Annotated[int | None, typer.Option(help="Annotate only the first N documents.")] = None,
    max_rejected: Annotated[str, typer.Option(help=MAX_REJECTED_HELP)] = "1%",
    workers: Annotated[
        int | None,
        typer.Option(help="Number of worker processes that run the teacher.", show_default="all cores"),
    ] = None,
) -> None:
    """Distill a large model into a small one, on your own text."""
    options: dict[str, Any] = context.params | {"changes": changes or ()}
    distill(**options)
    print(describe_training(output))
