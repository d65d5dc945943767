"""The `train` function and the `combo-beam train` command."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from combo_beam.jobs.arguments import (
    CHANGES_HELP,
    DEV_HELP,
    MODEL_OUTPUT_HELP,
    TRAINING_DEVICE_HELP,
    Paths,
    to_path_list,
)
from combo_beam.jobs.console_output import describe_training


def train(
    recipe: str | Path,
    train: Paths,
    dev: Paths,
    output: str | Path,
    *,
    max_minutes: float | None = None,
    features: str | Sequence[str] | None = None,
    targets: str | Sequence[str] | None = None,
    base: str | Path | None = None,
    changes: Sequence[str] = (),
    device: str = "auto",
) -> dict[str, Any]:
    """Trains a model into the directory `output`, or resumes from the checkpoint there.

    Args:
        recipe: A shipped recipe name, such as "fast", "accurate" or "paper", or a TOML file.
        train: CoNLL-U or CoNLL-X files to train on.
        dev: CoNLL-U or CoNLL-X files on which the best model is selected.
        output: Local directory for the model and its checkpoint.
        max_minutes: Time budget, summed over all attempts. The training schedule is shortened to fit it.
        features: Input features, from "char", "word", "lemma", "upos", "xpos" and "feats", as a sequence
            or a comma-separated string. Defaults to the recipe's.
        targets: Columns to predict, from "upos", "xpos", "feats", "lemma", "head", "deprel" and "deps".
            Defaults to the recipe's, or else to all that the treebank has.
        base: Model to fine-tune, as `--from` in the command.
        changes: Recipe overrides of the form `key=value`, as `--set` in the command.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        The saved model's dev scores in percent, by input setting and then by metric, as in
        `scores["given_tokens"]["LAS"]`. A model that segments text also has the setting `raw_text`.

    Raises:
        UsageError: An argument, the recipe or the treebank is invalid, or `output` holds other files or
            the checkpoint of a run with other settings.
    """
    start_time = time.monotonic()
    from combo_beam.training.recipe import load_recipe
    from combo_beam.training.run_config import TrainingRunConfig
    from combo_beam.training.trainer import Trainer

    loaded_recipe = load_recipe(str(recipe), changes, features=features, targets=targets)
    run_config = TrainingRunConfig.from_arguments(
        loaded_recipe, to_path_list(train), to_path_list(dev), output, max_minutes, base, device
    )
    return Trainer(run_config).run(start_time).metadata["dev_scores"]


def run_command(
    recipe: Annotated[
        str, typer.Argument(help="Training recipe: a shipped name (such as fast or accurate) or a TOML file.")
    ],
    train_files: Annotated[
        list[str], typer.Option("--train", help="CoNLL-U file to train on. Repeat it for more files.")
    ],
    dev: Annotated[list[str], typer.Option(help=DEV_HELP)],
    output: Annotated[str, typer.Option("--output", "-o", help=MODEL_OUTPUT_HELP)],
    max_minutes: Annotated[
        float | None, typer.Option(help="Time budget. The training schedule is shortened to fit it.")
    ] = None,
    features: Annotated[
        str | None,
        typer.Option(
            help="Input features, comma-separated, from char, word, lemma, upos, xpos and feats.",
            show_default="char,word",
        ),
    ] = None,
    targets: Annotated[
        str | None,
        typer.Option(
            help="Columns to predict, comma-separated, from upos, xpos, feats, lemma, head, deprel and deps.",
            show_default="all that the data has",
        ),
    ] = None,
    base: Annotated[
        str | None, typer.Option("--from", help="Model to fine-tune: a shipped name, a directory or a URL.")
    ] = None,
    changes: Annotated[list[str] | None, typer.Option("--set", help=CHANGES_HELP)] = None,
    device: Annotated[str, typer.Option(help=TRAINING_DEVICE_HELP)] = "auto",
) -> None:
    """Train a model on a treebank."""
    train(
        recipe,
        train_files,
        dev,
        output,
        max_minutes=max_minutes,
        features=features,
        targets=targets,
        base=base,
        changes=changes or (),
        device=device,
    )
    print(describe_training(output))
