"""Builds Dataflow jobs with Beam's dry run, which does not submit them."""

import json
import runpy
import sys
import tarfile
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from apache_beam.portability.api import beam_runner_api_pb2
from run_helpers import ROOT

from combo_beam import UsageError
from combo_beam.corpus.io.input_file import InputFile
from combo_beam.corpus.io.locations import Location
from combo_beam.pipeline.plan import create_work_items, make_plan
from combo_beam.pipeline.runners.beam import BeamRunner
from combo_beam.pipeline.settings import Job, Settings

OFFLINE_OPTIONS = ["--dry_run=True", "--no_auth", "--project=my-project", "--region=us-central1"]
IMAGE_OPTION = "--sdk_container_image=example/combo-beam:1"


def build_job(*options, device="auto"):
    runner = BeamRunner("DataflowRunner", None, [*OFFLINE_OPTIONS, *options])
    job = Job(Location("gs://bucket/out"), "run", Settings("fingerprint"), ("en-fast",), device)
    job = runner.prepare(job, ["gs://bucket/in", job.output.url])
    dataflow_job = runner.submit(job).job
    return job, dataflow_job.proto_pipeline, dataflow_job.options.get_all_options()


def test_cpu_job_has_expected_steps_and_options():
    _, graph, options = build_job(IMAGE_OPTION)
    (environment,) = graph.components.environments.values()
    assert (
        beam_runner_api_pb2.DockerPayload.FromString(environment.payload).container_image
        == IMAGE_OPTION.split("=")[1]
    )
    (root_transform,) = (
        step for step in graph.components.transforms.values() if step.unique_name == "AnnotateCorpus"
    )
    steps = [
        graph.components.transforms[step].unique_name.split("/")[-1] for step in root_transform.subtransforms
    ]
    assert steps[:4] == ["Job", "Plan", "Distribute work items", "AnnotateWorkItems"]
    assert steps[-4:] == ["Distribute groups", "Check", "Merge statistics", "Finish"]
    assert options["temp_location"].startswith("gs://bucket/out/.combo-beam/")
    assert (options["sdk_location"], options["dataflow_service_options"]) == ("container", [])
    assert graph.ByteSize() < 200_000  # The graph references the plan and the model without embedding them.


def test_cuda_device_requests_an_accelerator():
    _, _, options = build_job(
        IMAGE_OPTION, "--dataflow_service_options=enable_preflight_validation=false", device="cuda"
    )
    assert options["dataflow_service_options"][1].startswith("worker_accelerator=type:nvidia-l4;count:1")
    assert options["machine_type"] == "g2-standard-8"


def test_accelerator_option_selects_cuda_device():
    accelerator = "worker_accelerator=type:nvidia-tesla-t4;count:2;install-nvidia-driver"
    job, _, options = build_job(
        IMAGE_OPTION, f"--dataflow_service_options={accelerator}", "--machine_type=n1-standard-16"
    )
    assert (job.device, options["dataflow_service_options"], options["machine_type"]) == (
        "cuda",
        [accelerator],
        "n1-standard-16",
    )


def test_setup_file_stages_package_model_and_gcsfs_requirement(source):
    _, graph, _ = build_job(f"--setup_file={source}/setup.py")
    (environment,) = graph.components.environments.values()
    staged_paths = [
        Path(beam_runner_api_pb2.ArtifactFilePayload.FromString(file.type_payload).path)
        for file in environment.dependencies
    ]
    assert (
        "gcsfs" in next(path for path in staged_paths if path.name.endswith("requirements.txt")).read_text()
    )
    with tarfile.open(next(path for path in staged_paths if path.name.endswith(".tar.gz"))) as package:
        assert any(name.endswith("en-fast/weights.safetensors") for name in package.getnames())


def test_job_without_installation_option_is_rejected():
    with pytest.raises(UsageError, match="--sdk_container_image or --setup_file"):
        build_job()


def test_flex_template_builds_job_from_parameters(gcs, monkeypatch):
    gcs.pipe_file("bucket/flex/in/a.jsonl", b'{"body": "Hi."}\n')
    values = {
        "input": "gs://bucket/flex/in",
        "output": "gs://bucket/flex/out",
        "annotate_options": "--text-key body",
    }
    metadata = json.loads((ROOT / "deploy/dataflow/metadata.json").read_text())
    parameters = [f"--{entry['name']}={values[entry['name']]}" for entry in metadata["parameters"]]
    launcher_options = [
        "--runner=DataflowRunner",
        "--template_location=gs://bucket/job",
        *OFFLINE_OPTIONS,
        IMAGE_OPTION,
    ]
    monkeypatch.setattr(sys, "argv", ["flex_template.py", *parameters, *launcher_options])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(ROOT / "deploy/dataflow/flex_template.py", run_name="__main__")
    assert not exit_info.value.code
    assert json.loads(gcs.cat_file("bucket/flex/out/run.json"))["settings"]["text-key"] == "body"


# Every work item scans its whole file. The planner rounds a file's `max_scan_count` up to a multiple of the
# worker count, so each of a few large files is scanned once by every worker.
@pytest.mark.parametrize(
    ("file_count", "extension", "max_scan_count"),
    [(100_000, "jsonl", 3), (1_000, "jsonl", 256), (10, "jsonl", 8_000), (10, "jsonl.gz", 8_000)],
)
def test_work_items_cover_ten_terabytes_with_bounded_scans(file_count, extension, max_scan_count):
    worker_count = 8_000
    names = [f"{index}.{extension}" for index in range(file_count)]
    files = [
        InputFile(Location(f"gs://b/{name}"), name, "jsonl", 10**13 // file_count, "v") for name in names
    ]
    plan = make_plan(files, Settings("fingerprint"))
    work_items = list(create_work_items(plan.groups, plan.settings.read.block_size, worker_count))
    assert plan.files == files
    assert len(work_items) >= 10 * worker_count

    shards_by_group = defaultdict(list)
    for work_item in work_items:
        shards_by_group[work_item.group.index].append((work_item.shard_index, work_item.shard_count))
    assert sorted(shards_by_group) == list(range(len(plan.groups)))
    for shards in shards_by_group.values():
        assert sorted(shards) == [(index, len(shards)) for index in range(len(shards))]

    scan_counts = Counter(file.name for work_item in work_items for file in work_item.group.files)
    assert scan_counts.keys() == set(names)
    assert max(scan_counts.values()) <= max_scan_count
