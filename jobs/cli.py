"""The `combo-beam` command. Exit status: 0 complete, 1 incomplete, 2 usage error."""

import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import wraps
from importlib import import_module
from typing import Annotated, Any, TextIO

import typer

from combo_beam.corpus.credentials import redact_secrets
from combo_beam.corpus.errors import IncompleteError, UsageError, describe_error, sanitize_for_terminal
from combo_beam.jobs import parse

_COMMANDS = ("annotate", "parse", "train", "distill", "evaluate", "report", "nli", "models")
"""Each is a module of `jobs` with a `run_command` function or, for a group of commands, an `app`."""
_RESUMABLE_COMMANDS = ("annotate", "train", "distill")


def _add_resume_hint(command: Callable[..., None]) -> Callable[..., None]:
    """Wraps `command` so that an interrupt raises an `IncompleteError` that says how to resume."""

    @wraps(command)
    def run_with_hint(**options: Any) -> None:
        try:
            command(**options)
        except KeyboardInterrupt:
            raise IncompleteError("interrupted; run the same command again to resume") from None

    return run_with_hint


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"combo-beam {version('combo-beam')}")
        raise typer.Exit


def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit."),
    ] = False,
) -> None:
    pass


class _RedactingStream:
    """Removes credentials from what libraries print, such as Typer's usage errors and Beam's log."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(redact_secrets(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # Typer would write to it directly.
            raise AttributeError(name)
        return getattr(self._stream, name)


def _create_app(arguments: Sequence[str]) -> typer.Typer:
    """Creates the Typer application.

    If `arguments` name a command, only that one is loaded, because Typer builds a validator for every option.
    """
    app = typer.Typer(
        help="Universal Dependencies annotation and morphosyntactic embeddings on Apache Beam.",
        callback=_parse_global_options,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    command_names = arguments[:1] if arguments and arguments[0] in _COMMANDS else _COMMANDS
    for name in command_names:
        module = import_module(f"combo_beam.jobs.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(
                _add_resume_hint(module.run_command) if name in _RESUMABLE_COMMANDS else module.run_command
            )
    return app


def _run_command(arguments: list[str], beam_options: list[str]) -> None:
    match arguments:
        case ["parse", text] if not text.startswith("-"):
            # For a command without parameters, Typer skips importing pydantic, a tenth of the run time.
            app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
            app.command("parse", add_help_option=False)(lambda: parse.run_command(text))
            app([])
        case _:
            _create_app(arguments)(arguments, "combo-beam", obj=beam_options)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    """Prints the package's log as bare messages. Beam gives the root logger a handler with its own format."""
    logger = logging.getLogger("combo_beam")
    handler = logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the `combo-beam` command in this process.

    Args:
        arguments: The command line without the program name. Defaults to `sys.argv[1:]`. For `annotate`,
            the arguments after `--` are Beam options.

    Raises:
        SystemExit: With status 0 if the command completed, 1 if it is incomplete, or 2 for a usage error.
    """
    command_arguments = list(sys.argv[1:] if arguments is None else arguments)
    beam_options = []
    if command_arguments[:1] == ["annotate"] and "--" in command_arguments:
        separator_index = command_arguments.index("--")
        beam_options = command_arguments[separator_index + 1 :]
        command_arguments = command_arguments[:separator_index]
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # This logger warns, with the whole command line, whenever it starts or stops a job server.
    logging.getLogger("apache_beam.utils.subprocess_server").setLevel(logging.ERROR)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        with redirect_stderr(_RedactingStream(sys.stderr)), _log_to_stderr():
            _run_command(command_arguments, beam_options)
    except (UsageError, IncompleteError) as error:
        print(f"combo-beam: {sanitize_for_terminal(describe_error(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _exit_without_teardown() -> None:
    """Exits without freeing the modules, which would add 5% to the run time of a short `parse`."""
    sys.stdout.flush()
    os._exit(0)


def run() -> None:
    """Runs `main` as a process's entry point. For `parse`, it skips garbage collection and teardown."""
    if sys.argv[1:2] == ["parse"]:
        gc.disable()  # Nearly all objects are created by imports and stay reachable.
        atexit.register(_exit_without_teardown)  # Handlers that libraries register later run first.
    try:
        main()
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            atexit.unregister(_exit_without_teardown)
        raise
