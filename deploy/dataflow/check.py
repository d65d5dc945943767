"""Runs the sample texts on Dataflow, and compares the result with a local run. This costs a few cents."""

import argparse
import sys
import tempfile
import uuid
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

import combo_beam

MIN_AGREEMENT = 0.95  # Another processor or a GPU rounds differently.


def extract_arcs(table: pa.Table) -> list[tuple[str, int, str]]:
    """Returns the form, head and relation of each word in the output `table`."""
    return [
        arc for row in table.to_pylist() for arc in zip(row["form"], row["head"], row["deprel"], strict=True)
    ]


parser = argparse.ArgumentParser(
    description=__doc__, epilog="Other options are passed to Beam.", allow_abbrev=False
)
parser.add_argument("--folder", required=True, help="The gs:// directory for the input and output files.")
parser.add_argument("--device", default="cpu", help="Device that runs the model on the Dataflow workers.")
arguments, beam_options = parser.parse_known_args()

texts_directory = Path(__file__).parents[2] / "examples/texts"
remote_directory = f"{arguments.folder.rstrip('/')}/combo-beam-check-{uuid.uuid4().hex[:8]}"
filesystem, _ = fsspec.core.url_to_fs(remote_directory)
for path in texts_directory.iterdir():
    filesystem.pipe_file(f"{remote_directory}/in/{path.name}", path.read_bytes())

combo_beam.annotate(
    f"{remote_directory}/in",
    f"{remote_directory}/out",
    runner="DataflowRunner",
    device=arguments.device,
    beam_options=beam_options,
)
with tempfile.TemporaryDirectory() as local_directory:
    combo_beam.annotate(texts_directory, local_directory, device="cpu")
    local_arcs = extract_arcs(pq.read_table(f"{local_directory}/parquet"))
remote_arcs = extract_arcs(pq.read_table(f"{remote_directory}/out/parquet", filesystem=filesystem))

match_count = sum(local == remote for local, remote in zip(local_arcs, remote_arcs, strict=False))
agreement = match_count / max(len(local_arcs), len(remote_arcs))
print(f"{agreement:.1%} of {len(local_arcs)} words match a local run. The output is in {remote_directory}.")
sys.exit(0 if agreement >= MIN_AGREEMENT else 1)
