"""Reading word vector files in the word2vec and fastText formats."""

import gzip
import random
import struct

import fasttext
import numpy as np
import pytest
from sample_data import write_file

from combo_beam import UsageError
from combo_beam.training.encoders.vector_formats import read_vectors

WORDS = ["the", "çiçek", "猫", "a\u00a0b", "Über"]
TABLE = np.arange(15, dtype=np.float32).reshape(5, 3) / 4 + 2.0**-3
TEXT_FORMAT_CONTENT = "5 3\n" + "".join(
    f"{word} {a} {b} {c} \n" for word, (a, b, c) in zip(WORDS, TABLE, strict=True)
)


def serialize_binary(separator):
    rows = (word.encode() + b" " + struct.pack("<3f", *row) for word, row in zip(WORDS, TABLE, strict=True))
    return b"5 3\n" + separator.join(rows)


FILE_CONTENTS = {
    "plain.vec": TEXT_FORMAT_CONTENT.encode(),
    "windows.txt": TEXT_FORMAT_CONTENT.replace(" \n", "\r\n").encode("utf-8-sig"),
    "compressed.vec.gz": gzip.compress(TEXT_FORMAT_CONTENT.encode()),
    "with-newlines.bin": serialize_binary(b"\n"),
    "without-newlines.bin.gz": gzip.compress(serialize_binary(b"")),
}


@pytest.mark.parametrize("file_name", FILE_CONTENTS)
def test_word2vec_formats_are_read_and_truncation_is_reported(tmp_path, file_name):
    path = tmp_path / file_name
    path.write_bytes(FILE_CONTENTS[file_name])
    for limit in (2, 100):
        words, table = read_vectors(str(path), limit)
        assert (words, table.tolist()) == (WORDS[:limit], TABLE[:limit].tolist())

    path.write_bytes(FILE_CONTENTS[file_name][: len(FILE_CONTENTS[file_name]) * 2 // 3])
    with pytest.raises(UsageError, match=file_name):
        read_vectors(str(path), 100)


@pytest.mark.parametrize(("min_ngram_length", "max_ngram_length"), [(3, 6), (1, 2), (0, 0)])
def test_fasttext_vectors_match_the_fasttext_library(tmp_path, min_ngram_length, max_ngram_length):
    rng = random.Random(0)
    corpus = write_file(
        tmp_path / "corpus", "".join(" ".join(rng.choices(WORDS, k=9)) + "\n" for _ in range(30))
    )
    model = fasttext.train_unsupervised(
        str(corpus), dim=6, bucket=97, minn=min_ngram_length, maxn=max_ngram_length, thread=12, verbose=0
    )
    path = tmp_path / "model.bin"
    model.save_model(str(path))
    for limit in (3, 100):
        words, table = read_vectors(str(path), limit)
        assert words == model.words[:limit]
        subword_vectors = [model.get_input_matrix()[model.get_subwords(word)[1]] for word in words]
        assert table == pytest.approx(np.stack([vectors.mean(0) for vectors in subword_vectors]), abs=1e-6)

    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UsageError, match="unexpected end of file"):
        read_vectors(str(path), 100)
