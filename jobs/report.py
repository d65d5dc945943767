"""The `combo-beam report` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from combo_beam.corpus.errors import as_usage_error


def report(folder: str | os.PathLike[str], output: str | os.PathLike[str] | None = None) -> str:
    """Writes a self-contained HTML report about an annotation run, which may be incomplete.

    Args:
        folder: The path or URL of an output directory of `annotate`.
        output: The path or URL of the HTML file. The default is `report.html` in `folder`.

    Returns:
        The path or URL of the HTML file, without credentials.

    Raises:
        UsageError: `folder` is not a readable output directory, or the file cannot be written.
    """
    import jinja2

    from combo_beam.corpus.io.locations import Location
    from combo_beam.corpus.io.storage import Storage
    from combo_beam.corpus.output import layout
    from combo_beam.corpus.output.directory import OutputDirectory
    from combo_beam.jobs.html_report.statistics import compute_sample_statistics

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["format_number"] = "{:,.0f}".format
    template = environment.from_string(
        (Path(__file__).parent / "html_report/report.html.jinja").read_text("utf-8")
    )
    output_directory = OutputDirectory(folder, require_complete=False)
    html = template.render(
        run=output_directory.run_summary,
        directory_name=output_directory.url.rpartition("/")[2],
        sample=compute_sample_statistics(output_directory),
    )
    location = Location.parse(output) if output else output_directory.location.join(layout.HTML_REPORT_FILE)
    display_path = (
        os.fspath(output) if output else f"{os.fspath(folder).rstrip('/')}/{layout.HTML_REPORT_FILE}"
    )
    display_path = location.url if location.credentials else display_path
    with as_usage_error(f"cannot write {display_path}; see --output"):
        Storage(location).write("", html.encode(errors="replace"))
    return display_path


def run_command(
    folder: Annotated[
        str, typer.Argument(help="Output directory of the annotate command.", show_default=False)
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", help="Path of the HTML file to write.", show_default="FOLDER/report.html"
        ),
    ] = None,
) -> None:
    """Write an HTML report about an annotation run."""
    print(f"Wrote {report(folder, output)}")
