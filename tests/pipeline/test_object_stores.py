"""Runs whose input, output or model is on a local S3 or GCS emulator, or in memory."""

import json
import os

import fsspec
import pytest
from process_utils import start_process, wait_until
from run_helpers import COMMAND, PART_SIZE, run_command

import combo_beam
from combo_beam.corpus.io.locations import Location
from combo_beam.corpus.io.storage import Storage
from combo_beam.model.bundles.storage import save_bundle


@pytest.fixture(params=["s3", "gcs"])
def store(request):
    filesystem = request.getfixturevalue(request.param)
    return filesystem, f"{filesystem.protocol[0]}://bucket/{request.node.originalname}"


def read_parts(filesystem, output_directory):
    names = filesystem.glob(f"{output_directory}/[cpr]*/part-*")
    return {"/".join(name.split("/")[-2:]): filesystem.cat_file(name) for name in names}


def test_create_keeps_the_first_content(store):
    storage = Storage(Location.parse(store[1]))
    assert [storage.create("marker", content, "scratch") for content in (b"first", b"second")] == [
        b"first"
    ] * 2


def test_killed_run_resumes_on_object_store(store, corpus, reference):
    filesystem, root = store
    filesystem.pipe_file(f"{root}/in/corpus.jsonl", corpus.read_bytes())
    arguments = [
        "annotate",
        f"{root}/in/*.jsonl",
        "-o",
        f"{root}/out",
        "--part-size",
        PART_SIZE,
        "--device",
        "cpu",
    ]
    with start_process([*COMMAND, *arguments, "--workers", 1]):
        wait_until(lambda: filesystem.exists(f"{root}/out/parquet/part-0000000-0000000-0000.parquet"))
    assert not filesystem.exists(f"{root}/out/_SUCCESS")
    first_markers = filesystem.cat(filesystem.glob(f"{root}/out/.combo-beam/*/done/*/*"))

    result = run_command(*arguments)
    assert result.returncode == 0, result.stderr
    assert read_parts(filesystem, f"{root}/out") == reference.parts
    assert json.loads(filesystem.cat_file(f"{root}/out/run.json"))["counts"] == reference.counts
    assert filesystem.cat(list(first_markers)) == first_markers
    assert not [name for name in filesystem.find(f"{root}/out") if "/staging/" in name]


def test_overwrite_keeps_user_files_and_model_loads_from_url(store, corpus, nlp):
    filesystem, root = store
    model = "en-fast"
    if "s3" in filesystem.protocol:
        model = f"{root}/model"
        save_bundle(nlp.bundle, model)
    options = {"runner": "DirectRunner", "model": model, "part_size": 1000}
    combo_beam.annotate(corpus, f"{root}/out", limit=9, **options)
    filesystem.pipe_file(f"{root}/out/notes", b"user data")
    combo_beam.annotate(corpus, f"{root}/out", limit=1, overwrite=True, **options)
    assert len(read_parts(filesystem, f"{root}/out")) == 2
    assert filesystem.cat_file(f"{root}/out/notes") == b"user data"


def test_missing_bucket_is_a_usage_error(s3):
    with pytest.raises(combo_beam.UsageError, match="s3://nowhere"):
        combo_beam.annotate("s3://nowhere/in", "s3://bucket/unused")


def test_invalid_credentials_are_a_usage_error(s3, corpus):
    environment = os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    result = run_command("annotate", corpus, "-o", "s3://bucket/denied", env=environment)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr


def test_memory_file_system_output_matches_reference(corpus, reference):
    combo_beam.annotate(corpus, "memory://out", part_size=PART_SIZE, device="cpu")
    assert read_parts(fsspec.filesystem("memory"), "/out") == reference.parts
