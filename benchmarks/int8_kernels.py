"""Times en-accurate's encoder with each int8 implementation, on one thread: `int8_kernels.py CORPUS.jsonl`.

Each round gives all implementations the same new text, in rotating order.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import batched, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic
from support.common import describe_processor

import combo_beam
from combo_beam.model.backends.int8 import linear
from combo_beam.model.backends.int8.bert import Int8Bert
from combo_beam.model.backends.int8.onnx_builder import CONTRIB_OPERATOR_DOMAIN, OnnxGraphBuilder
from combo_beam.model.backends.int8.runtime import open_session
from combo_beam.model.bundles.storage import load_bundle
from combo_beam.model.embeddings.transformer_weights import TransformerWeights

ROUND_COUNT, SENTENCES_PER_ROUND = 7, 128


def build_float_graph(config: dict, weights: TransformerWeights) -> bytes:
    """Uses the fused operators that ONNX Runtime's transformer optimizer emits."""
    graph = OnnxGraphBuilder()
    graph.add_input("token_ids", np.empty((0, 0), np.int64))
    graph.add_input("position_ids", np.empty((0, 0), np.int64))
    graph.add_input("lengths", np.empty(0, np.int32))
    add_fused = partial(graph.add_node, domain=CONTRIB_OPERATOR_DOMAIN)

    def add_product(values: str, layer: str) -> tuple[str, np.ndarray]:
        return graph.add_node("MatMul", values, weights[f"{layer}.weight"].T), weights[f"{layer}.bias"]

    def add_norm(block: str, skip: str, values: str, *bias: np.ndarray) -> str:
        affine = (weights[f"{block}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return add_fused(
            "SkipLayerNormalization", values, skip, *affine, *bias, epsilon=config["layer_norm_eps"]
        )

    words, positions, types = (
        weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
    )
    states = add_norm(
        "embeddings",
        graph.add_node("Gather", words, "token_ids"),
        graph.add_node("Gather", positions[config["pad_token_id"] + 1 :] + types[0], "position_ids"),
    )
    for layer in (f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])):
        qkv = (
            np.concatenate(
                [weights[f"{layer}.attention.self.{name}.{part}"] for name in ("query", "key", "value")]
            ).T
            for part in ("weight", "bias")
        )
        attended = add_fused("Attention", states, *qkv, "lengths", num_heads=config["num_attention_heads"])
        block = f"{layer}.attention.output"
        states = add_norm(block, states, *add_product(attended, f"{block}.dense"))
        inner = add_fused("BiasGelu", *add_product(states, f"{layer}.intermediate.dense"))
        states = add_norm(f"{layer}.output", states, *add_product(inner, f"{layer}.output.dense"))
    return graph.serialize_model([states])


def quantize_graph(graph: bytes) -> bytes:
    with TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        path.write_bytes(graph)
        quantize_dynamic(
            path,
            path,
            ["MatMul", "Attention"],
            per_channel=True,
            reduce_range=True,  # 8-bit weights saturate without VNNI
            extra_options={"DefaultTensorType": TensorProto.FLOAT},
        )
        return path.read_bytes()


def encode_with_runtime(session, transformer, batch_size: int, sentences: list[list[str]]) -> np.ndarray:
    """Like `Int8Bert.encode`, in padded batches of `batch_size` windows that are sorted by length."""
    token_ids, word_ids, offsets = transformer.build_windows(sentences)
    lengths = np.diff(offsets).astype(np.int32)
    states = np.empty((len(token_ids), transformer.size), np.float32)
    for batch in map(list, batched(np.argsort(lengths), batch_size, strict=False)):
        positions = np.tile(np.arange(lengths[batch].max()), (len(batch), 1))
        mask = positions < lengths[batch, None]
        indices = offsets[batch, None] + positions * mask
        inputs = {"token_ids": token_ids[indices], "position_ids": positions, "lengths": lengths[batch]}
        states[indices[mask]] = session.run(None, inputs)[0][mask]
    word_count = sum(map(len, sentences))
    sums = np.zeros((word_count + 1, transformer.size), np.float32)
    np.add.at(sums, word_ids, states)
    return sums[:word_count] / np.bincount(word_ids)[:word_count, None]


def format_range(values: np.ndarray, digits: int) -> str:
    return f"{np.median(values):.{digits}f} ({values.min():.{digits}f} to {values.max():.{digits}f})"


def main(corpus: str) -> None:
    bundle = load_bundle("en-accurate")
    transformer = bundle.pretrained
    weights = TransformerWeights(transformer, bundle.transformer_weights)

    def create_int8_encoder() -> Callable[[list[list[str]]], np.ndarray]:
        encoder = Int8Bert(transformer, weights)
        return lambda sentences: encoder.encode(sentences, 0)

    encoders = {"Int8Bert": create_int8_encoder()}
    with patch.object(linear, "Avx2Int8Gemm", linear.OnnxInt8Gemm):
        encoders["Int8Bert, MatMulInteger"] = create_int8_encoder()
    graph = build_float_graph(transformer.config, weights)
    session = open_session(quantize_graph(graph), use_memory_pool=True)
    for size in (1, 4, 16):
        encoders[f"quantize_dynamic, batch {size}"] = partial(encode_with_runtime, session, transformer, size)

    with Path(corpus).open(encoding="utf-8") as lines:
        documents = combo_beam.load("en-fast", "cpu").pipe(json.loads(line)["text"][:2000] for line in lines)
        sentences = ([word.form for word in sentence] for document in documents for sentence in document)
        sample = list(islice(sentences, 32))
        rounds = list(islice(batched(sentences, SENTENCES_PER_ROUND, strict=False), ROUND_COUNT))

    expected = encode_with_runtime(open_session(graph, use_memory_pool=False), transformer, 1, sample)
    for name, encode in encoders.items():
        batched_vectors, unbatched_vectors = (
            encode(sample),
            np.concatenate([encode([sentence]) for sentence in sample]),
        )
        error, change = (
            np.linalg.norm(batched_vectors - x) / np.linalg.norm(x) for x in (expected, unbatched_vectors)
        )
        print(f"{name}: relative error {error:.3f} against float32, {change:.3f} against single sentences")

    names = list(encoders)
    microseconds = np.empty((len(names), len(rounds)))
    for round_index, batch in enumerate(rounds):
        for index in np.roll(range(len(names)), round_index):
            start_time = time.perf_counter()
            word_count = len(encoders[names[index]](batch))
            microseconds[index, round_index] = 1e6 * (time.perf_counter() - start_time) / word_count
    print(
        f"{describe_processor()}; median (range) of {len(rounds)} rounds of {SENTENCES_PER_ROUND} sentences"
    )
    for name, times in zip(names, microseconds, strict=True):
        print(f"{name}: {format_range(times, 0)} µs a word, ratio {format_range(times / microseconds[0], 2)}")


if __name__ == "__main__":
    main(sys.argv[1])
