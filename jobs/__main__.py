"""Entry point of `python -m combo_beam.jobs`."""

from combo_beam.jobs.cli import run

run()
