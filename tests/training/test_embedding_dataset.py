"""Reading an output directory as a torch dataset, as documents, and with other libraries."""

import os
import shutil
import subprocess
import sys
from collections import Counter

import conllu
import fsspec
import numpy as np
import polars
import pytest
import torch
from run_helpers import annotate, annotate_content, annotate_pairs
from sample_data import generate_documents, generate_pairs, serialize_jsonl
from torch.utils.data import DataLoader

import combo_beam
from combo_beam import EmbeddingDataset, UsageError, collate
from combo_beam.corpus.text_splitting import TEXT_SLICE_SIZE

DOC_IDS = [record["id"] for record in generate_pairs(400)]


def get_doc_ids(examples):
    return [example.doc_id for example in examples]


def test_batches_match_the_parquet_tables(pair_output):
    batches = list(DataLoader(EmbeddingDataset(pair_output.directory), 64, collate_fn=collate))
    assert [meta["label"] for batch in batches for meta in batch.meta] == [
        pair["label"] for pair in generate_pairs(400)
    ]
    rows_by_text = {}
    for row in pair_output.rows:
        rows_by_text.setdefault((row["doc_id"], row["field"]), []).append(row)
    for batch in batches:
        for field, text in batch.fields.items():
            for index, doc_id in enumerate(batch.doc_ids):
                text_rows = rows_by_text.pop((doc_id, field))
                mask = text["mask"][index]
                heads = []
                for row in text_rows:
                    heads += [
                        len(heads) + (head or word_id) - 1 for word_id, head in enumerate(row["head"], 1)
                    ]
                assert text["head"][index][mask].tolist() == heads
                for name in ("upos_vector", "deprel_vector", "word_vector"):
                    assert text[name].dtype == torch.float32
                    assert text[name][index][mask].tolist() == [
                        vector for row in text_rows for vector in row[name]
                    ]
                    assert not text[name][index][~mask].any()
    assert not rows_by_text


def test_lemma_hashes_are_equal_only_for_equal_lemmas(pair_output):
    examples = EmbeddingDataset(pair_output.directory, ["lemma"])
    hashes = [
        value for example in examples for text in example.fields.values() for value in text["lemma"].tolist()
    ]
    lemmas = [lemma.lower() for row in pair_output.rows for lemma in row["lemma"]]
    assert len(set(zip(hashes, lemmas, strict=True))) == len(set(hashes)) == len(set(lemmas))


def test_single_text_run_yields_one_example_per_sentence(reference):
    examples = list(EmbeddingDataset(reference.directory, ["confidence"]))
    confidences = [example.fields["text"]["confidence"].tolist() for example in examples]
    assert confidences == [row["confidence"] for row in reference.rows]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("min_blocks_per_reader", [1, 100])
def test_ranks_and_workers_partition_the_records(pair_output, monkeypatch, shuffle, min_blocks_per_reader):
    monkeypatch.setattr(
        "combo_beam.training.downstream.dataset._MIN_BLOCKS_PER_READER", min_blocks_per_reader
    )
    shards = []
    for rank in range(2):
        dataset = EmbeddingDataset(pair_output.directory, ["head"], shuffle=shuffle, rank=rank, world_size=2)
        shards.append(
            get_doc_ids(DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="fork"))
        )
    assert Counter(shards[0] + shards[1]) == Counter(DOC_IDS)
    assert min(map(len, shards)) > 140


def test_shuffle_is_deterministic_and_differs_by_epoch(pair_output):
    dataset = EmbeddingDataset(pair_output.directory, ["head"], shuffle=True, seed=3, buffer_words=1000)
    first_epoch_ids = get_doc_ids(dataset)
    assert DOC_IDS != first_epoch_ids == get_doc_ids(dataset)
    dataset.set_epoch(1)
    assert first_epoch_ids != get_doc_ids(dataset)
    assert sorted(get_doc_ids(dataset)) == sorted(DOC_IDS)


def test_records_span_parts_and_duplicate_ids_stay_separate(tmp_path):
    long_text = "The tide came in. " * (TEXT_SLICE_SIZE // 6)
    records = [record | {"id": "same"} for record in generate_pairs(4)]
    records[1]["premise"] = long_text
    records[2]["hypothesis"] = ""
    output = annotate_pairs(tmp_path, records, part_size=2_000, vectors="upos")
    assert output.counts["parts"] > 2
    batch = collate(list(EmbeddingDataset(output.directory)))
    premise_lengths, hypothesis_lengths = (
        batch[field]["mask"].sum(1).tolist() for field in ("premise", "hypothesis")
    )
    assert sum(premise_lengths + hypothesis_lengths) == output.counts["words"]
    assert [length > 1000 for length in premise_lengths] == [False, True, False, False]
    assert [length > 0 for length in hypothesis_lengths] == [True, True, False, True]
    assert len(list(combo_beam.read_output(output.directory))) == 4


def test_dataset_reads_an_fsspec_url(pair_output):
    fsspec.filesystem("memory").put(str(pair_output.directory), "/paired", recursive=True)
    assert get_doc_ids(EmbeddingDataset("memory://paired", ["head"])) == DOC_IDS


def test_missing_part_or_run_summary_is_rejected(pair_output, tmp_path):
    directory = shutil.copytree(pair_output.directory, tmp_path / "copy")
    next(directory.glob("parquet/*")).unlink()
    for reader in (EmbeddingDataset, combo_beam.read_output):
        with pytest.raises(UsageError, match="annotate again"):
            reader(directory)
    with pytest.raises(UsageError, match="not an output directory"):
        EmbeddingDataset(tmp_path)


def test_exact_vectors_round_to_the_quantized_vectors(nlp):
    text = "The miller has sold a well-worn map."
    (exact,) = combo_beam.load(exact_vectors=True)(text)
    (quantized,) = nlp(text)
    for name in ("upos", "deprel"):
        assert 0 < np.abs(exact.vectors(name) - quantized.vectors(name)).max() <= 0.501 / 127


@pytest.mark.parametrize("write", ["conllu,parquet", "conllu", "parquet"])
def test_read_output_returns_the_annotated_documents(tmp_path, nlp, write):
    records = [record | {"year": index} for index, record in enumerate(generate_documents(40))]
    records[9]["text"] *= 60
    output = annotate_content(tmp_path, "in.jsonl", serialize_jsonl(records), write=write, part_size=2_000)
    documents = list(combo_beam.read_output(output.directory))
    assert [document.id for document in documents] == [record["id"] for record in records]
    if "conllu" in write:
        assert "".join(document.to_conllu() for document in documents) == output.conllu
    if "parquet" in write:
        assert [row for document in documents for row in document.to_arrow().to_pylist()] == output.rows
        assert documents[7].meta == {"year": 7}
        expected = nlp(records[3]["text"])
        assert list(map(list, documents[3].sentences)) == list(map(list, expected.sentences))
        assert [list(sentence.to_tokenlist()) for sentence in documents[3]] == [
            list(sentence.to_tokenlist()) for sentence in expected
        ]


def test_sentences_round_trip_through_tokenlists(reference, nlp):
    for tokens in conllu.parse(reference.conllu)[:40]:
        round_tripped = combo_beam.Sentence.from_tokenlist(tokens).to_tokenlist()
        assert (round_tripped, round_tripped.metadata) == (tokens, tokens.metadata)
    unannotated = conllu.TokenList(
        [{"form": "Dogs", "misc": {"Mine": "1"}}, {"form": "bark"}], {"note": "kept"}
    )
    (sentence,) = nlp.from_tokenlists([unannotated])
    assert [(word.head, word.misc) for word in sentence] == [(2, "Mine=1"), (0, "_")]
    assert sentence.to_tokenlist().metadata["note"] == "kept"


def test_pipe_consumes_its_input_lazily(nlp):
    texts = (f"This is text number {index}." + " " * 2_000 for index in range(10**9))
    assert next(nlp.pipe(texts))[0].text == "This is text number 0."
    assert int(next(texts).split()[4][:-1]) < 1_000


def test_polars_reads_the_parquet_tables(pair_output):
    assert polars.read_parquet(pair_output.directory / "parquet").to_dicts() == pair_output.rows


def test_hugging_face_datasets_reads_the_parquet_tables(corpus, tmp_path):
    output = annotate(corpus, tmp_path / "out", limit=30, part_size=2_000)
    script = "import datasets; print(datasets.load_dataset('out/parquet', split='train').to_list())"
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "cache")}
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert stdout == f"{output.rows}\n"
