"""Compares the int8 transformer with `transformers` in float32."""

import numpy as np
import pytest
import safetensors.numpy
import torch
from synthetic_treebank import NOUNS, write_transformer

from combo_beam.model.backends.int8 import linear
from combo_beam.model.backends.int8.avx2_gemm import Avx2Int8Gemm, has_avx2
from combo_beam.model.backends.int8.bert import Int8Bert
from combo_beam.model.backends.int8.linear import OnnxInt8Gemm, QuantizedLinear
from combo_beam.model.embeddings.transformer_weights import TransformerWeights
from combo_beam.model.network.transformer import load_transformer_encoder
from combo_beam.training.encoders.int8_products import enable_int8_matmul
from combo_beam.training.encoders.transformer import build_transformer_spec
from combo_beam.training.recipe import VectorsRecipe

MAX_BATCH_TOKENS = 99
SENTENCES = [
    [noun + "s" for noun in np.random.default_rng(length).choice(NOUNS, length)] for length in range(1, 25)
]


def create_transformer_spec(directory, model_type):
    write_transformer(directory, model_type, initializer_range=0.15)
    return build_transformer_spec(VectorsRecipe(encoder=str(directory)))


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("model_type", ["bert", "roberta"])
def test_int8_bert_matches_float32_with_lora_and_is_batch_invariant(tmp_path, model_type):
    spec = create_transformer_spec(tmp_path, model_type)
    rng = np.random.default_rng(0)
    layer = "encoder.layer.1.attention.self.value"
    adapters = {
        f"{layer}.adapter_down": rng.normal(0, 0.3, (2, 24)),
        f"{layer}.adapter_up": rng.normal(0, 0.3, (24, 2)),
    }
    expected, unadapted = (
        load_transformer_encoder(spec, weights).encode(SENTENCES, MAX_BATCH_TOKENS)
        for weights in (adapters, {})
    )
    int8_bert = Int8Bert(spec, TransformerWeights(spec, adapters))
    batched = int8_bert.encode(SENTENCES, MAX_BATCH_TOKENS)
    assert (
        compute_relative_error(batched, expected) < 0.02 < 0.1 < compute_relative_error(unadapted, expected)
    )
    assert (
        batched == np.concatenate([int8_bert.encode([sentence], MAX_BATCH_TOKENS) for sentence in SENTENCES])
    ).all()


def test_legacy_checkpoint_weight_names_are_converted(tmp_path):
    spec = create_transformer_spec(tmp_path, "bert")
    weights_path = tmp_path / "model.safetensors"
    expected = TransformerWeights(spec, {}).read_pretrained_weights()
    legacy_weights = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): values
        for name, values in safetensors.numpy.load(weights_path.read_bytes()).items()
    }
    safetensors.numpy.save_file(legacy_weights, weights_path)
    np.testing.assert_equal(TransformerWeights(spec, {}).read_pretrained_weights(), expected)
    assert expected.keys() == load_transformer_encoder(spec, {}).model.state_dict().keys()


def test_smoothquant_handles_outlier_channels():
    rng = np.random.default_rng(0)
    channel_scales = np.array([100, 100] + [1] * 62)
    values, calibration_inputs = (rng.normal(1, 1, (2, 200, 64)) * channel_scales).astype(np.float32)
    weights = (rng.normal(size=(32, 64)) / channel_scales).astype(np.float32)
    unsmoothed = QuantizedLinear(weights)(values)
    smoothed = QuantizedLinear(weights, calibration_inputs=calibration_inputs)(values)
    assert (
        compute_relative_error(smoothed, values @ weights.T)
        < 0.02
        < 0.1
        < compute_relative_error(unsmoothed, values @ weights.T)
    )


def test_lora_gradients_with_int8_matmul_match_float32(tmp_path):
    spec = create_transformer_spec(tmp_path, "bert")
    gradients = []
    for configure_encoder in (lambda _: None, enable_int8_matmul):
        encoder = load_transformer_encoder(spec, {})
        configure_encoder(encoder)
        torch.manual_seed(0)
        encoder.add_lora_adapters(4)
        vectors = encoder(SENTENCES, MAX_BATCH_TOKENS)
        (vectors * torch.randn(vectors.shape)).sum().backward()
        gradients.append(encoder.model.encoder.layer[0].attention.self.value.adapter_up.grad.numpy())
    assert 0 < compute_relative_error(*gradients) < 0.05


@pytest.mark.parametrize("gemm_class", [Avx2Int8Gemm, OnnxInt8Gemm])
@pytest.mark.parametrize(("row_count", "input_size", "output_size"), [(1, 1, 1), (7, 130, 17), (20, 768, 48)])
def test_integer_products_are_exact(gemm_class, row_count, input_size, output_size):
    if gemm_class is Avx2Int8Gemm and not has_avx2():
        pytest.skip("needs AVX2")
    rng = np.random.default_rng(input_size)
    zero_points = rng.integers(30, 226, row_count)
    quantized = zero_points[:, None] + rng.integers(-30, 31, (row_count, input_size))
    weights = rng.integers(-25, 26, (input_size, output_size))
    actual = gemm_class(weights.astype(np.int8))(quantized.astype(np.uint8), zero_points.astype(np.uint8))
    assert (actual == (quantized - zero_points[:, None]) @ weights).all()


@pytest.mark.skipif(not has_avx2(), reason="needs AVX2")
def test_inputs_parallel_to_weights_do_not_overflow_int16_accumulators(monkeypatch):
    rng = np.random.default_rng(0)
    weights = np.vstack([np.ones((1, 300)), rng.choice([-1, 1], (8, 300)), rng.normal(size=(8, 300))])
    values = np.vstack([weights, -weights, np.zeros((1, 300))]).astype(np.float32)
    results = []
    for should_use_kernel in (lambda: True, lambda: False):
        monkeypatch.setattr(linear, "should_use_avx2_kernel", should_use_kernel)
        results.append(QuantizedLinear(weights.astype(np.float32))(values))
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], values @ weights.T, rtol=0.05, atol=2)


@pytest.mark.parametrize(("setting", "value"), [("CPU_FEATURES", ""), ("ENABLE_AVX", 0)])
def test_kernel_is_disabled_if_numba_does_not_target_avx2(monkeypatch, setting, value):
    monkeypatch.setattr(f"numba.config.{setting}", value)
    assert not has_avx2()
