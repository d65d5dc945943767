"""Times the launcher's work for a simulated listing of 100,000 files and 10 TB. Needs the `gcp` extra."""

import pickle
import tempfile
import time
from dataclasses import replace

import fsspec

from combo_beam.corpus.io.discovery import find_inputs
from combo_beam.corpus.io.locations import Location
from combo_beam.corpus.readers.base import ReadOptions
from combo_beam.pipeline.plan import LARGE_BLOCK_SIZE, create_work_items, make_plan
from combo_beam.pipeline.runners.beam import BeamRunner
from combo_beam.pipeline.settings import Job, Settings
from combo_beam.pipeline.state.resume import load_plan, open_output

FILE_COUNT, FILE_SIZE = 100_000, 100_000_000
OFFLINE_OPTIONS = [
    "--dry_run=True",
    "--no_auth",
    "--project=my-project",
    "--region=us-central1",
    "--sdk_container_image=image",
]


class SyntheticFileSystem(fsspec.AbstractFileSystem):
    protocol = "listing"

    def info(self, path, **options):
        return {"name": path, "type": "directory", "size": 0}

    def ls(self, path, **options):
        names = (f"{path}/shard-{index:06}.jsonl" for index in range(FILE_COUNT))
        return [{"name": name, "type": "file", "size": FILE_SIZE, "etag": name[-12:]} for name in names]


fsspec.register_implementation("listing", SyntheticFileSystem)
start_time = time.perf_counter()
plan = make_plan(
    find_inputs(["listing://bucket/corpus"])[0],
    Settings("fingerprint", ReadOptions(block_size=LARGE_BLOCK_SIZE)),
)
with tempfile.TemporaryDirectory() as output:
    job, plan = open_output(
        Job(Location.parse(output), "", plan.settings, ("en-fast",)), plan, overwrite=False
    )
    runner = BeamRunner("DataflowRunner", None, OFFLINE_OPTIONS)
    graph = runner.submit(
        runner.prepare(replace(job, output=Location("gs://bucket/out")), [])
    ).job.proto_pipeline
    print(f"Launching: {time.perf_counter() - start_time:.1f} s. Graph: {graph.ByteSize():,} bytes.")

    start_time = time.perf_counter()
    work_items = [
        pickle.dumps(work_item)
        for work_item in create_work_items(load_plan(job).groups, plan.settings.read.block_size, 8000)
    ]
    print(f"The Plan step: {time.perf_counter() - start_time:.1f} s for {len(work_items):,} work items.")
