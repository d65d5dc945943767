"""Tests listing, downloading and exporting models, against a mock of the Hugging Face Hub."""

import hashlib
import json
import os
import subprocess
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from process_utils import find_free_port
from run_helpers import COMMAND, run_command, skip_if_hub_unavailable
from sample_data import write_file

import combo_beam
from combo_beam import UsageError
from combo_beam.corpus.io.storage import Storage
from combo_beam.model.bundles.storage import load_bundle, save_bundle

COMMIT = "1" * 40
TEXT = "miras fened po tolo."


@pytest.fixture(scope="module")
def hub_encoder_model(frozen_encoder_model, tmp_path_factory):
    """The directory of the frozen-encoder model, modified to reference its encoder in a Hub repository."""
    bundle = load_bundle(str(frozen_encoder_model[0]))
    directory = tmp_path_factory.mktemp("hub_encoder_model")
    transformer = replace(bundle.pretrained, source="toy/encoder", revision=COMMIT)
    save_bundle(replace(bundle, pretrained=transformer, transformer_weights={}), str(directory))
    return directory


@pytest.fixture
def hub(encoder, toy_model):
    files = {f"/toy/encoder/resolve/{COMMIT}/model.safetensors": encoder / "model.safetensors"} | {
        f"/toy/parser/resolve/{revision}/{file.name}": file
        for file in toy_model.iterdir()
        for revision in ("main", COMMIT)
    }

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.server.requests.append((self.command, self.path))
            self.send_response(200 if self.path in files else 404)
            self.content = files[self.path].read_bytes() if self.path in files else b""
            for name, value in {
                "X-Repo-Commit": COMMIT,
                "ETag": hashlib.sha1(self.content).hexdigest(),
                "Content-Length": len(self.content),
            }.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            time.sleep(1.5 * ("encoder" in self.path))  # Makes the downloads of concurrent processes overlap.
            self.wfile.write(self.content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def make_hub_environment(home, port):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    return environment | {
        "HF_HOME": str(home),
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "NO_PROXY": "127.0.0.1",
    }


def is_model_ready(model, environment):
    return json.loads(run_command("models", "list", model, "--json", env=environment).stdout)[0]["ready"]


def test_weights_are_downloaded_once_and_then_read_from_the_cache(hub_encoder_model, hub, tmp_path):
    environment = make_hub_environment(tmp_path, hub.server_port)
    assert not is_model_ready(hub_encoder_model, environment)
    parse_command = [*COMMAND, "parse", TEXT, "--model", hub_encoder_model]
    workers = [
        subprocess.Popen(parse_command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(3)
    ]
    (output,) = {worker.communicate()[0] for worker in workers}
    assert "\tNOUN\t" in output
    assert sum(method == "GET" and path.endswith("safetensors") for method, path in hub.requests) == 1

    hub.requests.clear()
    assert is_model_ready(hub_encoder_model, environment)
    assert (
        "\tNOUN\t"
        in run_command(*parse_command[len(COMMAND) :], "--device", "cpu-float32", env=environment).stdout
    )
    assert not hub.requests


def test_exported_model_gives_identical_output_offline(hub_encoder_model, hub, tmp_path):
    online_environment = make_hub_environment(tmp_path / "online", hub.server_port)
    # HF_HUB_OFFLINE prevents 23 seconds of retries in the client.
    offline_environment = make_hub_environment(tmp_path / "offline", find_free_port()) | {
        "HF_HUB_OFFLINE": "1"
    }
    result = run_command(
        "annotate",
        write_file(tmp_path / "a.txt", TEXT),
        "-o",
        tmp_path / "out",
        "--model",
        hub_encoder_model,
        env=offline_environment,
    )
    assert (result.returncode, (tmp_path / "out").exists()) == (2, False)
    assert "models fetch" in result.stderr
    assert "models export" in result.stderr

    assert run_command("models", "fetch", hub_encoder_model, env=online_environment).returncode == 0
    assert (
        run_command(
            "models", "export", hub_encoder_model, tmp_path / "export", env=online_environment
        ).returncode
        == 0
    )
    original_output, exported_output = (
        run_command("parse", TEXT, "--misc-confidence", "--model", model, env=environment).stdout
        for model, environment in (
            (hub_encoder_model, online_environment),
            (tmp_path / "export", offline_environment),
        )
    )
    assert original_output == exported_output != ""


def test_export_does_not_overwrite_existing_files(tmp_path):
    existing_file = write_file(tmp_path / "bundle.json", "user content")
    for output in (tmp_path, existing_file):
        with pytest.raises(UsageError, match="is not empty"):
            combo_beam.export_model("en-fast", output)
    assert existing_file.read_text() == "user content"


MAX_MEGABYTES = {"en-accurate": 10, "en-fast": 12, "multi": 18}


def test_list_models_includes_all_shipped_models():
    rows = combo_beam.list_models()
    lines = run_command("models").stdout.splitlines()[1:]
    assert [row["name"] for row in rows] == [line.split()[0] for line in lines] == list(MAX_MEGABYTES)
    for row, line in zip(rows, lines, strict=True):
        assert len(row["languages"]) == (42 if row["name"] == "multi" else 1)
        assert (row["licence"], bool(row["credits"])) == ("CC-BY-SA-4.0", True)
        assert row["bytes"] <= MAX_MEGABYTES[row["name"]] * 10**6
        assert f"{row['dev_scores']['raw_text']['LAS']:.1f}" in line


def test_accurate_model_parses_relative_clause_and_long_sentence():
    with skip_if_hub_unavailable():
        nlp = combo_beam.load("en-accurate", "cpu")
    (sentence,) = nlp("The report that the lawyers wrote surprised nobody.")
    assert [(word.head, word.deprel) for word in sentence][1:8] == [
        (7, "nsubj"), (6, "obj"), (5, "det"), (6, "nsubj"), (2, "acl:relcl"), (0, "root"), (7, "obj"),
    ]  # fmt: skip
    (long_sentence,) = nlp.from_tokens([[f"Zqxvulth{index}" for index in range(300)]])
    assert (len(long_sentence), [word.head for word in long_sentence].count(0)) == (300, 1)


def test_repository_loads_by_name_and_run_pins_its_commit(hub, toy_model, tmp_path):
    input_file = write_file(tmp_path / "text.txt", TEXT)
    output_directory = tmp_path / "out"
    expected = combo_beam.load(toy_model, "cpu")(TEXT).to_conllu()
    assert (
        run_command(
            "parse", TEXT, "--model", "toy/parser", env=make_hub_environment(tmp_path, hub.server_port)
        ).stdout
        == expected
    )

    offline_environment = make_hub_environment(tmp_path, find_free_port())
    assert (
        run_command(
            "annotate", input_file, "--model", "toy/parser", "-o", output_directory, env=offline_environment
        ).returncode
        == 0
    )
    assert json.loads((output_directory / "run.json").read_text())["model"]["name"] == f"toy/parser@{COMMIT}"


def test_mistyped_path_sends_no_hub_request(hub, tmp_path):
    (tmp_path / "models").mkdir()
    result = run_command(
        "parse",
        TEXT,
        "--model",
        "models/typo",
        env=make_hub_environment(tmp_path, hub.server_port),
        cwd=tmp_path,
    )
    assert (result.returncode, hub.requests) == (2, [])
    assert "unknown model" in result.stderr


@pytest.mark.parametrize("method_name", ["write", "move"])
def test_interrupted_save_leaves_a_loadable_bundle(toy_model, tmp_path, monkeypatch, method_name):
    old_bundle = load_bundle(str(toy_model))
    new_bundle = replace(
        old_bundle, weights={name: values * 2 for name, values in old_bundle.weights.items()}
    )
    save_bundle(new_bundle, str(tmp_path / "new"))
    fingerprints = []
    original_method = getattr(Storage, method_name)

    def load_bundle_during_call(storage, name, argument):
        if method_name == "write":
            original_method(storage, name, argument[: len(argument) // 2])
        fingerprints.append(load_bundle(str(tmp_path / "model")).fingerprint)
        original_method(storage, name, argument)

    save_bundle(old_bundle, str(tmp_path / "model"))
    monkeypatch.setattr(Storage, method_name, load_bundle_during_call)
    save_bundle(new_bundle, str(tmp_path / "model"))
    new_fingerprint = load_bundle(str(tmp_path / "new")).fingerprint
    assert len(fingerprints) >= 5 and set(fingerprints) <= {old_bundle.fingerprint, new_fingerprint}
    assert load_bundle(str(tmp_path / "model")).fingerprint == new_fingerprint
    assert sorted(os.listdir(tmp_path / "model")) == sorted(os.listdir(toy_model))  # noqa: PTH208
