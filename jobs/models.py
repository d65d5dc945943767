"""The model management functions and the `combo-beam models` commands."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from combo_beam.corpus.credentials import redact_secrets
from combo_beam.corpus.errors import as_usage_error, sanitize_for_terminal

app = typer.Typer(help="List models, download their encoders, or export a model.", rich_markup_mode=None)

_Models = Annotated[
    list[str] | None,
    typer.Argument(help="Models: shipped names, directories or URLs.", show_default="all shipped models"),
]
_AsJson = Annotated[bool, typer.Option("--json", help="Print the list as JSON.")]


def list_models(*models: str | Path) -> list[dict[str, Any]]:
    """Describes models without loading their networks.

    Args:
        *models: Shipped names, directories, URLs or Hugging Face repositories. Defaults to all shipped
            models.

    Returns:
        One dictionary per model, with the keys `name`, `fingerprint`, `languages`, `bytes`, `encoder` (the
        transformer that it downloads, or None), `ready` (whether this machine needs no download),
        `dev_scores`, `licence` and `credits`.

    Raises:
        UsageError: A model is unknown or cannot be read.
    """
    from combo_beam.model.bundles.hub import is_downloaded
    from combo_beam.model.bundles.resolution import list_shipped_models
    from combo_beam.model.bundles.storage import read_bundle

    rows = []
    for name in map(str, models or list_shipped_models()):
        bundle = read_bundle(name)
        hub_reference = bundle.hub_reference
        rows.append(
            {
                "name": redact_secrets(name),
                "fingerprint": bundle.fingerprint,
                "languages": bundle.metadata.get("languages", []),
                "bytes": sum(map(len, bundle.contents.values())),
                "encoder": hub_reference.source if hub_reference else None,
                "ready": not hub_reference or is_downloaded(hub_reference),
                **{key: bundle.metadata[key] for key in ("dev_scores", "licence", "credits")},
            }
        )
    return rows


def fetch_model(model: str | Path) -> None:
    """Downloads a model's transformer, if it uses one that is not yet cached on this machine.

    Args:
        model: A shipped name, a directory, a URL or a Hugging Face repository.

    Raises:
        UsageError: The model is unknown or cannot be read, or its transformer cannot be downloaded.
    """
    from combo_beam.model.backends.factory import make_encode_function
    from combo_beam.model.bundles.storage import load_bundle

    make_encode_function(load_bundle(str(model)), "cpu")


def export_model(model: str | Path, output: str | Path) -> None:
    """Writes a self-contained copy of a model, which includes the transformer that it would download.

    Args:
        model: A shipped name, a directory, a URL or a Hugging Face repository.
        output: A new or empty directory or URL.

    Raises:
        UsageError: The model cannot be read, its transformer cannot be downloaded, or `output` is not
            empty or not writable.
    """
    from combo_beam.corpus.io.locations import Location
    from combo_beam.corpus.io.storage import Storage
    from combo_beam.model.bundles.export import make_self_contained
    from combo_beam.model.bundles.storage import load_bundle, save_bundle

    Storage(Location.parse(output)).check_empty()
    with as_usage_error(f"cannot write {output}"):
        save_bundle(make_self_contained(load_bundle(str(model))), str(output))


@app.callback(invoke_without_command=True)
def run_default_command(context: typer.Context, as_json: _AsJson = False) -> None:
    """List the shipped models if no subcommand is specified."""
    if context.invoked_subcommand is None:
        run_list_command(models=None, as_json=as_json)


@app.command("list")
def run_list_command(models: _Models = None, as_json: _AsJson = False) -> None:
    """List each model's languages, scores, license and download status."""
    rows = list_models(*models or ())
    print(json.dumps(rows) if as_json else "\n".join(_format_model_table(rows)))


@app.command("fetch")
def run_fetch_command(models: _Models = None) -> None:
    """Download the encoders, so that later runs need no network."""
    from combo_beam.model.bundles.resolution import list_shipped_models

    for model in models or list_shipped_models():
        fetch_model(model)
        print(f"{sanitize_for_terminal(model)} is ready.")


@app.command("export")
def run_export_command(
    model: Annotated[str, typer.Argument(help="Model to export: a shipped name, a directory or a URL.")],
    output: Annotated[str, typer.Argument(help="New or empty directory or URL for the exported model.")],
) -> None:
    """Write a self-contained model, for workers with no network."""
    export_model(model, output)
    print(f"Saved {sanitize_for_terminal(output)}. Pass it as --model.")


def _format_model_table(rows: list[dict[str, Any]]) -> Iterator[str]:
    table = [["Model", "Languages", "Size", "Dev LAS, tokens / raw", "License", "On this machine"]]
    for row in rows:
        scores = (row["dev_scores"].get(setting, {}).get("LAS") for setting in ("given_tokens", "raw_text"))
        encoder_status = (
            f"{row['encoder']} is cached" if row["ready"] else f"downloads {row['encoder']} at first use"
        )
        cells = [
            row["name"],
            ",".join(row["languages"]) or "-",
            f"{row['bytes'] / 1e6:.1f} MB",
            " / ".join("-" if score is None else f"{score:.1f}" for score in scores),
            row["licence"] or "-",
            encoder_status if row["encoder"] else "complete",
        ]
        table.append(list(map(sanitize_for_terminal, cells)))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        yield "  ".join(map(str.ljust, cells, widths, strict=True)).rstrip()
