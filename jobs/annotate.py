"""The `annotate` function and the `combo-beam annotate` command."""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from combo_beam.corpus.credentials import redact_secrets
from combo_beam.corpus.errors import IncompleteError, SubmittedError, UsageError
from combo_beam.corpus.heartbeat import DEFAULT_WORKER_TIMEOUT_SECONDS
from combo_beam.jobs.arguments import (
    ENCODING_HELP,
    FORMAT_HELP,
    INFERENCE_DEVICE_HELP,
    LANG_HELP,
    MAX_REJECTED_HELP,
    MODEL_HELP,
    PARAGRAPHS_HELP,
    Paths,
    parse_fraction,
    to_path_list,
)
from combo_beam.jobs.console_output import describe_estimate, describe_run, describe_skipped_files

if TYPE_CHECKING:
    from combo_beam.model.multilingual.model_set import ModelSources

logger = logging.getLogger(__name__)

_MAX_WORKER_TIMEOUT_SECONDS = 10_000_000


def annotate(
    inputs: Paths,
    output: str | os.PathLike[str],
    *,
    model: "ModelSources" = "en-fast",
    lang: str | None = None,
    lang_key: str | None = None,
    format: str = "auto",
    write: str | Sequence[str] = "conllu,parquet",
    vectors: str | Sequence[str] | None = None,
    targets: str | Sequence[str] | None = None,
    misc_confidence: bool = False,
    exact_vectors: bool = False,
    text_key: str | Sequence[str] | None = None,
    id_key: str | None = None,
    comment_keys: str | Sequence[str] = (),
    meta_keys: str | Sequence[str] | None = None,
    delimiter: str | None = None,
    quoting: str | None = None,
    paragraphs: str | None = None,
    compress: str | None = None,
    part_size: int | None = None,
    encoding: str = "utf-8",
    limit: int | None = None,
    max_rejected: float | str = 0.01,
    workers: int | None = None,
    worker_timeout: float = DEFAULT_WORKER_TIMEOUT_SECONDS,
    device: str = "auto",
    overwrite: bool = False,
    verify: bool = False,
    dry_run: bool = False,
    runner: str = "local",
    spark_master: str | None = None,
    beam_options: Sequence[str] = (),
    progress: bool = True,
) -> dict[str, Any]:
    """Annotates files into the directory `output`, or resumes an earlier run there.

    The keyword arguments match the options of `combo-beam annotate`. A list of names may be a sequence or
    one comma-separated string. A run resumes only with the same model, inputs and output settings.

    Args:
        inputs: One or more files, directories, globs or fsspec URLs.
        output: A new or empty directory or URL, or the output directory of a run to resume.
        model: A shipped name, a directory, a URL or a Hugging Face repository. A list of `CODE=MODEL`
            entries routes by language; an entry without a code handles all other languages.
        lang: Language code of all input. By default, a multilingual model detects the language.
        lang_key: Field or CoNLL-U comment that holds each record's language code. It excludes `lang`.
        format: "auto" (by extension), "text", "lines", "tokens", "jsonl", "parquet", "csv", "tsv",
            "conllu", "conllx" or "wet".
        write: Output formats, from "conllu" and "parquet".
        vectors: Vectors to export, from "upos", "deprel" and "word"; or "none". Defaults to "upos" and
            "deprel", if they are targets.
        targets: Columns to predict, from "upos", "xpos", "feats", "lemma", "head", "deprel" and "deps".
            Defaults to all that the model predicts.
        misc_confidence: Whether to also write each word's confidence to the MISC column.
        exact_vectors: Whether to store UPOS and DEPREL vectors unrounded, at four times the size.
        text_key: Field that holds the text; dots select nested fields. A sequence names several texts of
            each record, such as a premise and a hypothesis. Defaults to "text".
        id_key: Field that holds the document ID. Defaults to "id".
        comment_keys: Fields to copy to CoNLL-U comments.
        meta_keys: Fields to store in the `meta` column, or "none". Defaults to all other fields.
        delimiter: Cell delimiter of tables: one character, or "tab". By default, it is detected from the
            header.
        quoting: "csv" if table cells may be quoted, or "none" if quotation marks are literal text.
            Defaults to "csv", unless a tab-separated file contradicts it.
        paragraphs: Paragraph separator: "blank" for a blank line, or "line" for any line break. Defaults
            to "line" for WET files and "blank" for the others.
        compress: "gzip" or "zstd". By default, CoNLL-U is uncompressed and Parquet uses Snappy.
        part_size: Characters of text per output part. By default, it depends on the corpus size.
        encoding: Character encoding of the input files, as a Python codec name.
        limit: Number of documents to annotate, from the start of the input. Defaults to all.
        max_rejected: Maximum fraction of the records, and of the bytes, that a complete run may reject,
            such as 0.05 or "5%".
        workers: Number of worker processes. Defaults to one per core, and at most 8 per GPU.
        worker_timeout: Seconds without progress after which a worker is replaced.
        device: "auto", "cpu" (int8), "cpu-float32", "cuda" or "cuda:N". "auto" uses GPUs if there are any.
        overwrite: Whether to first remove the parts and state of an earlier run from `output`.
        verify: Whether to compare each committed part with its checksum, and recreate it if it differs.
        dry_run: Whether to only estimate the time and output size from a sample, and write nothing.
        runner: "local", "pyspark" or the name of a Beam runner.
        spark_master: URL of the Spark master, for the runners "pyspark" and "SparkRunner".
        beam_options: Command-line options for a Beam runner. In the command, they follow `--`.
        progress: Whether to show a progress bar, and to log a warning if input files are skipped.

    Returns:
        The content of `run.json`. For a dry run, an estimate with the keys `files`, `input_bytes`, `units`,
        `workers`, `sampled_words`, `words`, `rejected_share`, `seconds` and `output_bytes`.

    Raises:
        UsageError: An argument is invalid, or `output` holds other files or a run with other settings.
            Nothing was written.
        IncompleteError: The run is not complete, or was submitted to a runner without waiting for it. The
            same call resumes it. The error's `report` is the content of `run.json`, if that was written.
    """
    start_time = time.time()
    from combo_beam.corpus.io.archives import close_archives
    from combo_beam.corpus.io.locations import Location
    from combo_beam.corpus.readers.base import ReadOptions, normalize_encoding
    from combo_beam.model.backends.devices import check_device_name
    from combo_beam.model.bundles.resolution import is_location_independent
    from combo_beam.model.multilingual.model_set import ModelSet
    from combo_beam.model.signature import parse_name_list
    from combo_beam.pipeline.launcher import LaunchOptions, complete_run, plan_run
    from combo_beam.pipeline.runners import open_runner
    from combo_beam.pipeline.settings import Job, Settings

    patterns = to_path_list(inputs)
    output = os.fspath(output)
    if not (patterns and all(patterns) and output):
        raise UsageError(
            f"expected at least one input and an output directory, with no empty path, "
            f"got {patterns} and {output!r}"
        )
    if workers is not None and workers < 1:
        raise UsageError(f"--workers must be at least 1, got {workers}")
    if not 0 < worker_timeout <= _MAX_WORKER_TIMEOUT_SECONDS:
        raise UsageError(
            f"--worker-timeout must be above 0 and at most {_MAX_WORKER_TIMEOUT_SECONDS:,} seconds, "
            f"got {worker_timeout}"
        )
    check_device_name(device)
    if text_key is None:
        text_keys: tuple[str, ...] = ("text",)
    else:
        text_keys = (text_key,) if isinstance(text_key, str) else tuple(text_key)
    read_options = ReadOptions(
        encoding=normalize_encoding(encoding),
        paragraphs=paragraphs,  # type: ignore[arg-type]
        text_key=text_keys[0] if len(text_keys) == 1 else text_keys,
        id_key="id" if id_key is None else id_key,
        comment_keys=parse_name_list(comment_keys),
        block_size=ReadOptions.block_size if part_size is None else part_size,
        lang_key=lang_key,
        meta_keys=_parse_meta_keys(meta_keys),
        delimiter="\t" if delimiter in ("tab", r"\t") else delimiter,
        quoting=quoting,
    )
    model_set = ModelSet.read_models(model)
    annotation_options = model_set.resolve_options(
        targets=targets,
        vectors=vectors,
        misc_confidence=misc_confidence,
        lang=lang,
        lang_key=lang_key,
        exact_vectors=exact_vectors,
    )
    if annotation_options.targets == model_set.signature.targets:
        annotation_options = replace(annotation_options, targets=())
    settings = Settings(
        fingerprint=model_set.fingerprint,
        read=read_options,
        format=format,
        write=tuple(sorted(set(parse_name_list(write)))),
        compress=compress,
        limit=limit,
        annotation=annotation_options,
    )
    job = Job(
        output=Location.parse(output),
        run_id="",
        settings=settings,
        models=model_set.addresses,
        model_sources=model_set.sources,
        trained_languages=model_set.trained_languages,
        device=device,
        max_rejected=parse_fraction(max_rejected),
        runner=runner,
        worker_count=workers or 0,
        worker_timeout=worker_timeout,
        verify=verify,
        start_time=start_time,
    )
    launch_options = LaunchOptions(
        patterns=patterns,
        overwrite=overwrite,
        has_part_size=part_size is not None,
        has_text_key=text_key is not None,
        optional_keys={
            "--id-key": [] if id_key is None else [id_key],
            "--lang-key": [] if lang_key is None else [lang_key],
            "--comment-keys": read_options.comment_keys,
            "--meta-keys": read_options.meta_keys or (),
        },
    )
    try:
        job, plan = plan_run(job, model_set, launch_options)
        with open_runner(runner, spark_master, beam_options, progress) as selected_runner:
            model_paths = [
                entry.name for entry in model_set.entries.values() if not is_location_independent(entry.name)
            ]
            job = selected_runner.prepare(job, [*patterns, output, *model_paths])
            if progress and (skipped_count := job.skipped_files["count"]):
                logger.warning(describe_skipped_files(skipped_count, job.skipped_files["first"][0]))
            if dry_run:
                from combo_beam.pipeline.estimate import estimate_run

                return estimate_run(job, plan).to_json()
            return complete_run(selected_runner, job, plan, overwrite)
    finally:
        close_archives()


def _parse_meta_keys(meta_keys: str | Sequence[str] | None) -> tuple[str, ...] | None:
    from combo_beam.model.signature import parse_name_list

    if meta_keys is None:
        return None
    return () if meta_keys == "none" else parse_name_list(meta_keys)


def run_command(
    context: typer.Context,
    inputs: Annotated[
        list[str], typer.Argument(help="Input files, directories, globs or fsspec URLs.", show_default=False)
    ],
    output: Annotated[
        str,
        typer.Option("--output", "-o", help="Output directory or URL: new, empty, or with a run to resume."),
    ],
    model: Annotated[
        list[str] | None,
        typer.Option(
            help=f"{MODEL_HELP} Repeat it as CODE=MODEL to route by language.", show_default="en-fast"
        ),
    ] = None,
    lang: Annotated[str | None, typer.Option(help=LANG_HELP)] = None,
    lang_key: Annotated[
        str | None, typer.Option(help="Field or CoNLL-U comment that holds each record's language code.")
    ] = None,
    format: Annotated[str, typer.Option(help=FORMAT_HELP)] = "auto",
    write: Annotated[
        str, typer.Option(help="Output formats, comma-separated, from conllu and parquet.")
    ] = "conllu,parquet",
    vectors: Annotated[
        str | None,
        typer.Option(
            help="Vectors to export, comma-separated, from upos, deprel and word; or none.",
            show_default="upos,deprel",
        ),
    ] = None,
    targets: Annotated[
        str | None,
        typer.Option(
            help="Columns to predict, comma-separated, from upos, xpos, feats, lemma, head, deprel and deps.",
            show_default="all that the model predicts",
        ),
    ] = None,
    misc_confidence: Annotated[
        bool, typer.Option("--misc-confidence", help="Also write each word's confidence to the MISC column.")
    ] = False,
    exact_vectors: Annotated[
        bool,
        typer.Option(
            "--exact-vectors", help="Store UPOS and DEPREL vectors unrounded, at four times the size."
        ),
    ] = False,
    text_key: Annotated[
        list[str] | None,
        typer.Option(
            help="Field that holds the text; dots select nested fields. Repeat it for text pairs.",
            show_default="text",
        ),
    ] = None,
    id_key: Annotated[
        str | None, typer.Option(help="Field that holds the document ID.", show_default="id")
    ] = None,
    comment_keys: Annotated[
        list[str] | None, typer.Option(help="Fields to copy to CoNLL-U comments, such as url,date.")
    ] = None,
    meta_keys: Annotated[
        list[str] | None,
        typer.Option(
            help="Fields to store in the meta column, such as url,date; or none.", show_default="all others"
        ),
    ] = None,
    delimiter: Annotated[
        str | None,
        typer.Option(
            help="Cell delimiter of tables: one character, or tab.", show_default="detected from the header"
        ),
    ] = None,
    quoting: Annotated[
        str | None,
        typer.Option(
            help="Quoting of tables: csv if cells may be quoted, or none if quotes are literal text.",
            show_default="csv, unless a TSV file contradicts it",
        ),
    ] = None,
    paragraphs: Annotated[
        str | None, typer.Option(help=PARAGRAPHS_HELP, show_default="blank; line for WET")
    ] = None,
    compress: Annotated[
        str | None, typer.Option(help="Compression codec of the output files: gzip or zstd.")
    ] = None,
    part_size: Annotated[
        int | None,
        typer.Option(help="Characters of text per output part.", show_default="depends on the corpus size"),
    ] = None,
    encoding: Annotated[str, typer.Option(help=ENCODING_HELP)] = "utf-8",
    limit: Annotated[int | None, typer.Option(help="Annotate only the first N documents.")] = None,
    max_rejected: Annotated[str, typer.Option(help=MAX_REJECTED_HELP)] = "1%",
    workers: Annotated[
        int | None, typer.Option(help="Number of worker processes.", show_default="all cores")
    ] = None,
    worker_timeout: Annotated[
        float, typer.Option(help="Seconds without progress after which a worker is replaced.")
    ] = DEFAULT_WORKER_TIMEOUT_SECONDS,
    device: Annotated[str, typer.Option(help=INFERENCE_DEVICE_HELP)] = "auto",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Remove an earlier run's output first.")
    ] = False,
    verify: Annotated[
        bool,
        typer.Option("--verify", help="Compare each part with its checksum, and recreate it if it differs."),
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Print the plan and the estimated time and size, and write nothing."),
    ] = False,
    runner: Annotated[
        str, typer.Option(help="Runner to use: local, pyspark, or a Beam runner, whose options follow `--`.")
    ] = "local",
    spark_master: Annotated[
        str | None, typer.Option(help="URL of the Spark master, for pyspark and SparkRunner.")
    ] = None,
) -> None:
    """Annotate a corpus into CoNLL-U and Parquet."""
    options: dict[str, Any] = context.params | {
        "model": model or "en-fast",
        "text_key": text_key or None,
        "meta_keys": ",".join(meta_keys) if meta_keys else None,
        "comment_keys": ",".join(comment_keys or ()),
    }
    output = redact_secrets(output)
    try:
        result = annotate(**options, beam_options=context.obj or ())
    except SubmittedError as submission:
        print(f"Submitted: {submission}.")
        return
    except IncompleteError as error:
        if error.report is None:
            raise IncompleteError(f"{error}; run the same command again to resume") from error
        print(describe_run(error.report, output))
        raise
    print(describe_estimate(result, output) if dry_run else describe_run(result, output))
