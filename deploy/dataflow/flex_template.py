"""Entry point of the Flex Template. Passes the template's parameters and the Beam options to `annotate`."""

import argparse
import shlex
import sys

from combo_beam.jobs.cli import main

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--input", required=True, help="Input file, directory or glob, as a URL.")
parser.add_argument("--output", required=True, help="The gs:// output directory.")
parser.add_argument("--annotate_options", default="", help="Additional options of `combo-beam annotate`.")
parser.add_argument("--runner", help="Ignored. The runner is always DataflowRunner.")
parameters, beam_options = parser.parse_known_args()

arguments = [
    parameters.input,
    "--output",
    parameters.output,
    "--runner",
    "DataflowRunner",
    *shlex.split(parameters.annotate_options),
]
sys.exit(main(["annotate", *arguments, "--", *beam_options]))
