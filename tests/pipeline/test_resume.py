"""Committing parts, resuming runs and overwriting output."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from run_helpers import PART_SIZE, RunOutput, annotate, get_file_stats, read_directory_tree, run_command
from sample_data import generate_documents, write_file, write_jsonl

from combo_beam import IncompleteError, UsageError
from combo_beam.corpus.io.storage import Storage
from combo_beam.model.bundles.storage import save_bundle
from combo_beam.pipeline import corpus_pipeline


@pytest.fixture
def small_corpus(tmp_path):
    return write_jsonl(tmp_path / "in/a.jsonl", generate_documents(12))


class InjectedCrashError(Exception):
    pass


@pytest.mark.parametrize("runner", ["local", "DirectRunner"])
def test_resume_recreates_only_missing_or_truncated_parts(corpus, reference, tmp_path, runner):
    output_directory = shutil.copytree(reference.directory, tmp_path / "out")
    deleted_path = sorted(output_directory.glob("parquet/*"))[2]
    truncated_path = sorted(output_directory.glob("conllu/*"))[5]
    deleted_path.unlink()
    truncated_path.write_bytes(b"cut")
    initial_state = get_file_stats(output_directory)
    output = annotate(corpus, output_directory, part_size=PART_SIZE, runner=runner, workers=1)
    assert (output.parts, output.counts) == (reference.parts, reference.counts)
    assert {
        path.stem
        for path, file_stats in get_file_stats(output_directory).items()
        if initial_state.get(path) != file_stats
    } == {
        deleted_path.stem,
        truncated_path.stem,
    }


def test_run_is_resumable_after_crash_at_any_write(small_corpus, tmp_path, monkeypatch):
    expected = annotate(small_corpus, tmp_path / "uninterrupted", part_size=3000, workers=1)
    remaining_operations = 0

    def inject_crash(operation):
        def run_or_crash(*arguments):
            nonlocal remaining_operations
            remaining_operations -= 1
            if remaining_operations == 0 or failed_operations:
                failed_operations.append(operation)
                raise InjectedCrashError
            return operation(*arguments)

        return run_or_crash

    for name in ("write", "move", "remove", "remove_tree"):
        monkeypatch.setattr(Storage, name, inject_crash(getattr(Storage, name)))
    for operation_count in range(1, 100):
        remaining_operations = operation_count
        failed_operations = []
        output_directory = tmp_path / str(operation_count)
        try:
            annotate(small_corpus, output_directory, part_size=3000, workers=1)
            break
        except IncompleteError, UsageError:
            assert (
                not RunOutput(output_directory).has_success_file
                or RunOutput(output_directory).parts == expected.parts
            )
        failed_operations = []
        resumed = annotate(small_corpus, output_directory, part_size=3000, workers=1)
        assert (resumed.parts, resumed.counts) == (expected.parts, expected.counts)
    assert 15 < operation_count < 99


@pytest.mark.parametrize(
    ("changed_options", "expected_message"),
    [
        ({"vectors": "none"}, "--vectors was upos,deprel, now none"),
        ({"text_key": "body"}, "--text-key"),
        ({"compress": "gzip"}, "--compress"),
        ({"limit": 3}, "--limit"),
        ({"paragraphs": "line"}, "--paragraphs"),
        ({"part_size": 5000}, "--part-size"),
    ],
)
def test_changed_setting_is_named_in_error(small_corpus, tmp_path, changed_options, expected_message):
    annotate(small_corpus, tmp_path / "out")
    initial_state = read_directory_tree(tmp_path)
    with pytest.raises(UsageError, match=expected_message):
        annotate(small_corpus, tmp_path / "out", **changed_options)
    assert read_directory_tree(tmp_path) == initial_state


def test_resume_compares_model_fingerprint_not_path(small_corpus, tmp_path, nlp):
    annotate(small_corpus, tmp_path / "out")
    save_bundle(nlp.bundle, str(tmp_path / "copy"))
    assert annotate(small_corpus, tmp_path / "out", model=tmp_path / "copy").has_success_file
    weights = {**nlp.bundle.weights, "head.distance": nlp.bundle.weights["head.distance"] * 2}
    save_bundle(replace(nlp.bundle, weights=weights), str(tmp_path / "other"))
    with pytest.raises(UsageError, match="--model was"):
        annotate(small_corpus, tmp_path / "out", model=tmp_path / "other")


def test_changed_input_is_named_in_error(small_corpus, tmp_path):
    annotate(small_corpus.parent, tmp_path / "out")
    extra_path = write_file(small_corpus.with_name("b.txt"), "More.")
    with pytest.raises(UsageError, match=r"b\.txt is new"):
        annotate(small_corpus.parent, tmp_path / "out")
    extra_path.unlink()
    small_corpus.write_text(small_corpus.read_text().replace("doc1", "DOC1"))
    os.utime(small_corpus, (1, 1))
    with pytest.raises(UsageError, match=r"a\.jsonl has changed"):
        annotate(small_corpus.parent, tmp_path / "out")


def test_newer_output_format_is_rejected(small_corpus, tmp_path):
    header = annotate(small_corpus, tmp_path / "out").directory / ".combo-beam/settings.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"format_version": 2}))
    with pytest.raises(UsageError, match="format 2"):
        annotate(small_corpus, tmp_path / "out")


def test_overwrite_keeps_user_files(small_corpus, tmp_path):
    output_directory = annotate(small_corpus, tmp_path / "out", part_size=1000).directory
    user_files = [
        write_file(output_directory / name, "user data") for name in ("notes.txt", "conllu/notes.txt")
    ]
    output = annotate(small_corpus, output_directory, overwrite=True, write="conllu")
    assert list(output.parts) == ["conllu/part-0000000-0000000-0000.conllu"]
    assert [path.read_text() for path in user_files] == ["user data", "user data"]


def test_output_directories_are_excluded_from_input(small_corpus):
    first = annotate(small_corpus.parent, small_corpus.parent / "out")
    assert annotate(small_corpus.parent, small_corpus.parent / "out").counts["documents"] == 12
    assert annotate(small_corpus.parent, small_corpus.parent / "other").parts == first.parts


def test_concurrent_runs_produce_reference_output(corpus, reference, tmp_path):
    arguments = [
        "annotate",
        corpus,
        "-o",
        tmp_path,
        "--part-size",
        PART_SIZE,
        "--workers",
        1,
        "--device",
        "cpu",
    ]
    with ThreadPoolExecutor() as executor:
        results = list(executor.map(lambda _: run_command(*arguments), range(2)))
    assert [result.returncode for result in results] == [0, 0], [result.stderr for result in results]
    assert (RunOutput(tmp_path).parts, RunOutput(tmp_path).counts) == (reference.parts, reference.counts)


def test_concurrent_attempts_commit_files_of_exactly_one(small_corpus, tmp_path, monkeypatch):
    original_write_part = corpus_pipeline.write_part
    commit_barrier = threading.Barrier(2, timeout=30)
    original_create = Storage.create

    def create_concurrently(self, name, *arguments):
        if "/done/" in name:
            commit_barrier.wait()
        return original_create(self, name, *arguments)

    def write_part_twice(job, part):
        competing_part = replace(part, sentences=part.sentences.assign_sentence_ids("competing-"))
        with ThreadPoolExecutor() as executor:
            commit_results.append(list(executor.map(original_write_part, [job, job], [part, competing_part])))
        return True

    commit_results = []
    monkeypatch.setattr(Storage, "create", create_concurrently)
    monkeypatch.setattr(corpus_pipeline, "write_part", write_part_twice)
    output = annotate(small_corpus, tmp_path / "out", part_size=1000, workers=1)
    assert len(commit_results) == output.counts["parts"] > 2
    assert all(sorted(pair) == [False, True] for pair in commit_results)
    ids = [line.removeprefix("# sent_id = ") for line in output.conllu.splitlines() if "sent_id" in line]
    assert ids == [row["sent_id"] for row in output.rows]


def test_run_stops_when_output_is_overwritten(small_corpus, tmp_path, monkeypatch):
    original_write_part = corpus_pipeline.write_part

    def overwrite_then_write_part(job, part):
        assert (
            run_command(
                "annotate", small_corpus, "-o", tmp_path / "out", "--overwrite", "--limit", 1
            ).returncode
            == 0
        )
        return original_write_part(job, part)

    monkeypatch.setattr(corpus_pipeline, "write_part", overwrite_then_write_part)
    with pytest.raises(IncompleteError, match="overwritten"):
        annotate(small_corpus, tmp_path / "out", workers=1)
    assert {row["doc_id"] for row in RunOutput(tmp_path / "out").rows} == {"doc0"}
    assert RunOutput(tmp_path / "out").has_success_file


def test_slow_model_uses_small_parts_and_resume_keeps_stored_size(frozen_encoder_model, tmp_path):
    text = write_file(tmp_path / "text.txt", "miras fened po tolo.\n\n" * 1600)
    assert annotate(text, tmp_path / "default_size", model=frozen_encoder_model[0]).counts["parts"] == 3
    parts = annotate(text, tmp_path / "explicit_size", model=frozen_encoder_model[0], part_size=200_000).parts
    assert annotate(text, tmp_path / "explicit_size", model=frozen_encoder_model[0]).parts == parts
