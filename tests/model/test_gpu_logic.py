"""Tests batching, out-of-memory retries, float16 and GPU assignment, without a GPU."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from process_utils import has_exited, start_process, wait_until
from run_helpers import COMMAND, PART_SIZE, RunOutput
from sample_data import generate_documents, write_file

import combo_beam
from combo_beam.corpus.io.locations import Location
from combo_beam.corpus.records import MAX_SENTENCE_WORDS
from combo_beam.model.backends import devices
from combo_beam.model.batching import iter_batches_by_length
from combo_beam.pipeline.runners import local
from combo_beam.pipeline.settings import Job, Settings

COMMIT_MARKER_GLOB = ".combo-beam/*/done/*/*"
BLOCKING_SITECUSTOMIZE = """
import os
import time
from pathlib import Path

from combo_beam.model.annotator import Annotator

CONTROL_DIRECTORY = Path(__file__).parent
original_annotate = Annotator.annotate


def block_or_annotate(self, records):
    try:
        (CONTROL_DIRECTORY / "lock").mkdir()
    except FileExistsError:
        (CONTROL_DIRECTORY / f"{os.getpid()}.active").touch()
    else:
        (CONTROL_DIRECTORY / f"{os.getpid()}.blocked").touch()
        while not (CONTROL_DIRECTORY / "release").exists():
            time.sleep(0.01)
    return original_annotate(self, records)


Annotator.annotate = block_or_annotate
"""
"""Blocks the first process that calls the model, until the file `release` exists."""


@given(st.lists(st.integers(1, 400), min_size=1, max_size=80), st.integers(1, 900))
def test_batches_contain_each_sentence_once_within_the_size_limit(lengths, max_batch_words):
    lengths = np.array(lengths)
    batches = list(iter_batches_by_length(lengths, max_batch_words))
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert all(len(batch) == 1 or len(batch) * lengths[batch].max() <= max_batch_words for batch in batches)


@pytest.mark.parametrize("failing_stage", ["words", "boundaries", "encoder"])
def test_out_of_memory_halves_the_batch_and_continues(monkeypatch, failing_stage):
    text = "\n\n".join(record["text"] for record in generate_documents(40))
    expected = combo_beam.load("en-fast", "cpu-float32")(text).to_conllu()
    memory_limited_model = combo_beam.load("en-fast", "cpu-float32")
    original_run_stage = memory_limited_model.backend.run_stage

    def run_stage_with_memory_limit(stage, first_input, *other_inputs):
        if stage == failing_stage and np.prod(first_input.shape[: max(first_input.ndim - 1, 1)]) > 300:
            raise torch.OutOfMemoryError
        return original_run_stage(stage, first_input, *other_inputs)

    monkeypatch.setattr(memory_limited_model.backend, "run_stage", run_stage_with_memory_limit)
    assert memory_limited_model(text).to_conllu() == expected
    assert memory_limited_model.backend.max_batch_words < 2048


@pytest.fixture
def float16_model():
    """en-fast on torch's CPU float16 kernels. `test_cuda.py` checks the cuDNN kernels."""
    model = combo_beam.load("en-fast", "cpu-float32")
    model.backend._dtype = torch.float16
    model.backend._network.half()
    return model


def test_cpu_float16_kernels_match_float32(float16_model):
    float32_model = combo_beam.load("en-fast", "cpu-float32")
    text = "\n\n".join(record["text"] for record in generate_documents(6))
    actual, expected = (
        [(word.form, word.upos, word.head, word.deprel) for sentence in model(text) for word in sentence]
        for model in (float16_model, float32_model)
    )
    assert np.mean([left == right for left, right in zip(actual, expected, strict=True)]) > 0.98


def test_cpu_float16_activations_and_scores_stay_in_range_on_a_long_sentence(float16_model, monkeypatch):
    backend = float16_model.backend
    original_run_stage = backend.run_stage
    magnitudes = []

    def record_magnitudes(name, output):
        if isinstance(output, tuple):  # An LSTM's output includes its final cell state, which is unbounded.
            for element in output:
                record_magnitudes(name, element)
        elif output.is_floating_point():
            magnitudes.append((name, output.abs().max().item()))

    def run_stage_and_record(stage, *inputs):
        outputs = original_run_stage(stage, *inputs)
        record_magnitudes(stage, outputs)
        return outputs

    monkeypatch.setattr(backend, "run_stage", run_stage_and_record)
    for name, module in backend._network.named_modules():
        module.register_forward_hook(lambda _, __, output, name=name: record_magnitudes(name, output))
    forms = " ".join(record["text"] for record in generate_documents(100)).split()[:MAX_SENTENCE_WORDS]
    (sentence,) = float16_model.from_tokens([forms])

    assert len(sentence) == MAX_SENTENCE_WORDS
    assert {"encoder.layers.0.ahead", "encoder", "upos.output", "head", "deprel.output"} <= dict(
        magnitudes
    ).keys()
    for name, magnitude in magnitudes:
        assert np.isfinite(magnitude), name
        assert magnitude < torch.finfo(torch.float16).max / 16, name


def test_workers_are_distributed_evenly_over_all_gpus(monkeypatch):
    monkeypatch.setattr(devices, "count_usable_gpus", lambda: 4)
    monkeypatch.setattr(local, "count_usable_gpus", lambda: 4)
    monkeypatch.setattr(local, "count_usable_cores", lambda: 24)
    job = local.LocalRunner(False).prepare(Job(Location("/out"), "", Settings("f"), ("en-fast",)), [])
    assigned_devices = [
        devices.resolve_device("auto", worker_index) for worker_index in range(job.worker_count)
    ]
    assert sorted(assigned_devices) == [f"cuda:{gpu_index}" for gpu_index in range(4) for _ in range(6)]
    with pytest.raises(combo_beam.UsageError, match="only 4"):
        devices.resolve_device("cuda:4")


def test_workers_on_one_machine_claim_distinct_indices(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    code = (
        "from combo_beam.pipeline.worker.resources import *; print(claim_worker_index(), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-P", "-c", code], **pipes) for _ in range(3)]
    worker_indices = [int(worker.stdout.readline()) for worker in workers]
    for worker in workers:
        worker.communicate(b"\n")
    assert sorted(worker_indices) == [0, 1, 2]


def test_worker_commits_parts_while_another_is_blocked_in_the_model(corpus, reference, tmp_path):
    control_directory = tmp_path / "control"
    write_file(control_directory / "sitecustomize.py", BLOCKING_SITECUSTOMIZE)
    python_path = os.pathsep.join(filter(None, [str(control_directory), os.environ.get("PYTHONPATH")]))
    output = RunOutput(tmp_path / "output")
    options = ["--device=cpu", "--workers=2", f"--part-size={PART_SIZE}"]
    command = [*COMMAND, "annotate", corpus, "-o", output.directory, *options]

    with start_process(command, env=os.environ | {"PYTHONPATH": python_path}) as launcher:
        # No process gets past the model before one has blocked in it, so the other wrote these markers.
        wait_until(lambda: len(list(output.directory.glob(COMMIT_MARKER_GLOB))) >= 2)
        (blocked_pid,) = (int(path.stem) for path in control_directory.glob("*.blocked"))
        (active_pid,) = (int(path.stem) for path in control_directory.glob("*.active"))
        assert len({launcher.pid, blocked_pid, active_pid}) == 3
        assert not has_exited(psutil.Process(blocked_pid))
        assert not output.has_success_file

        (control_directory / "release").touch()
        assert launcher.wait(timeout=120) == 0
    assert output.has_success_file
    assert output.conllu == reference.conllu


@pytest.mark.skipif(devices.count_usable_gpus() > 0, reason="needs a machine with no GPU")
def test_worker_without_a_gpu_fails_the_run(corpus, tmp_path, monkeypatch):
    # Skipping the preflight check simulates a launcher that has a GPU and a worker that has none.
    monkeypatch.setattr(local, "check_local_environment", lambda job: None)
    with pytest.raises(combo_beam.IncompleteError, match="no CUDA GPU"):
        combo_beam.annotate(corpus, tmp_path, device="cuda", workers=1)
    assert not list(tmp_path.glob("*/part-*"))


@pytest.fixture
def stub_gpus(monkeypatch):
    """Makes torch list GPUs of the given compute capabilities. An exception simulates an old driver."""

    def install_gpus(*capabilities):
        def get_capability(index):
            if isinstance(capabilities[index], Exception):
                raise capabilities[index]
            return capabilities[index]

        monkeypatch.setattr(devices, "ctypes", SimpleNamespace(CDLL=lambda name: None))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", get_capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "compute_120"])
        devices._inspect_gpus.cache_clear()

    yield install_gpus
    devices._inspect_gpus.cache_clear()


@pytest.mark.parametrize(
    ("gpu", "cause"),
    [(RuntimeError("The NVIDIA driver on your system is too old"), "too old"), ((7, 0), "capability 7.0")],
)
def test_auto_falls_back_to_the_cpu_if_the_gpu_is_unusable(stub_gpus, gpu, cause):
    stub_gpus(gpu)
    assert combo_beam.load("en-fast", "auto").device == "cpu"
    with pytest.raises(combo_beam.UsageError, match=cause):
        combo_beam.load("en-fast", "cuda")


def test_workers_skip_unusable_gpus(stub_gpus):
    stub_gpus((6, 1), (8, 9), (10, 0), (13, 0))
    assert [devices.resolve_device("auto", worker_index) for worker_index in range(3)] == [
        "cuda:1",
        "cuda:3",
        "cuda:1",
    ]
