"""Exact int8 matrix products for x86 with AVX2 but no VNNI, where they are faster than ONNX Runtime's.

Libraries widen every pair of products to 32 bits, which costs a second multiplication. This kernel first
accumulates a group of `ACCUMULATION_LENGTH` products in 16 bits. By Cauchy-Schwarz, that sum is at most the
product of the group's input norm and weight norm, which the caller must keep within `MAX_INT16_SUM`.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from combo_beam.corpus.arrays import Array
from combo_beam.model.jit import jit_compile

ACCUMULATION_LENGTH = 64
MAX_INT16_SUM = 32_767

# A tile's accumulators occupy 10 of the 16 vector registers.
_TILE_ROWS = 5
_TILE_VECTORS = 2
_TILE_COLUMNS = 8 * _TILE_VECTORS
# A block is two accumulation groups. Each iteration of the inner loop reads a pair of inputs from both.
_BLOCK_SIZE = 2 * ACCUMULATION_LENGTH
_PAIR_COUNT = ACCUMULATION_LENGTH // 2
_I8X32, _I16X16, _I32X8 = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))


def has_avx2() -> bool:
    """Returns whether numba compiles for a CPU with AVX2."""
    return "+avx2" in _get_cpu_features()


def should_use_avx2_kernel() -> bool:
    """Returns whether the CPU has AVX2 but no VNNI, so that `Avx2Int8Gemm` is the faster implementation."""
    return has_avx2() and not _get_cpu_features() & {"+avxvnni", "+avx512vnni"}


def _get_cpu_features() -> set[str]:
    """Returns the LLVM feature flags of numba's compilation target."""
    if config.CPU_FEATURES is not None:  # NUMBA_CPU_FEATURES or NUMBA_CPU_NAME=generic is set.
        return set(config.CPU_FEATURES.split(","))
    try:
        return set(binding.get_host_cpu_features().flatten().split(",")) if config.ENABLE_AVX else set()
    except RuntimeError:  # LLVM cannot detect the features on this platform.
        return set()


class Avx2Int8Gemm:
    """An integer product with a constant matrix, which is packed once into column panels.

    Args:
        weights: int8 `[input_size, output_size]`, of at most 7 bits.
    """

    def __init__(self, weights: Array) -> None:
        input_size, self._output_size = weights.shape
        weights = np.pad(weights, [(0, -input_size % _BLOCK_SIZE), (0, -self._output_size % _TILE_COLUMNS)])
        groups = weights.reshape(-1, 2, _PAIR_COUNT, 2, weights.shape[1] // _TILE_COLUMNS, _TILE_COLUMNS)
        self._panels = _copy_aligned(groups.transpose(4, 0, 2, 5, 1, 3))
        group_sums = groups.sum((2, 3), dtype=np.int16)
        self._negated_sums = _copy_aligned(-group_sums.transpose(2, 0, 3, 1))

    def __call__(self, quantized: Array, zero_points: Array) -> Array:
        """Computes `(quantized - zero_points[:, None]) @ weights`.

        Args:
            quantized: uint8 `[row_count, input_size]`.
            zero_points: uint8 `[row_count]`.

        Returns:
            int32 `[row_count, output_size]`.
        """
        products = _multiply_packed(quantized, zero_points, self._panels, self._negated_sums)
        return products[: len(quantized), : self._output_size]


def _copy_aligned(values: Array) -> Array:
    """Returns a copy of `values` that is aligned to 64 bytes, so that no vector spans two cache lines."""
    buffer = np.empty(values.nbytes + 64, np.uint8)
    aligned = buffer[-buffer.ctypes.data % 64 :][: values.nbytes].view(values.dtype).reshape(values.shape)
    aligned[...] = values
    return aligned


@jit_compile
def _multiply_packed(quantized: Array, zero_points: Array, panels: Array, negated_sums: Array) -> Array:
    """Packs the rows of `quantized` into tiles, and returns the int32 product, padded to whole tiles."""
    # Compiled code cannot call `ceil_div`, which is a plain Python function.
    tile_count, block_count = -(-len(quantized) // _TILE_ROWS), panels.shape[1]
    packed = np.zeros((tile_count, block_count, _TILE_ROWS, 2 * _PAIR_COUNT), np.uint16)
    zero_point_pairs = np.zeros((tile_count, _TILE_ROWS), np.int32)
    padded_row = np.zeros(block_count * _BLOCK_SIZE, np.uint8)
    pairs = padded_row.view(np.uint16)
    for row in range(len(quantized)):
        zero_point_pairs[row // _TILE_ROWS, row % _TILE_ROWS] = np.int32(zero_points[row]) * 0x10001
        input_row = quantized[row]
        for channel in range(len(input_row)):
            padded_row[channel] = input_row[channel]
        for block in range(block_count):
            interleaved = packed[row // _TILE_ROWS, block, row % _TILE_ROWS]
            groups = pairs[block * ACCUMULATION_LENGTH :]
            for pair in range(_PAIR_COUNT):
                interleaved[2 * pair], interleaved[2 * pair + 1] = groups[pair], groups[_PAIR_COUNT + pair]
    products = np.empty((tile_count * _TILE_ROWS, len(panels) * _TILE_COLUMNS), np.int32)
    for panel in range(len(panels)):
        for tile in range(tile_count):
            output = products[tile * _TILE_ROWS :, panel * _TILE_COLUMNS :]
            _compute_tile(packed[tile], zero_point_pairs[tile], panels[panel], negated_sums[panel], output)
    return products


@intrinsic
def _compute_tile(_: Any, packed: Any, zero_points: Any, panel: Any, negated_sums: Any, output: Any) -> Any:
    """Writes one tile of the product to `output[:_TILE_ROWS, :_TILE_COLUMNS]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = (
            context.make_array(array_type)(context, builder, argument)
            for array_type, argument in zip(signature.args, arguments, strict=True)
        )
        _TileEmitter(builder).emit_tile(*arrays)

    return types.void(packed, zero_points, panel, negated_sums, output), generate_code


class _TileEmitter:
    """Emits a tile's loops as LLVM IR, since numba has no vector types."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self._builder = builder

    def emit_tile(self, packed: Any, zero_points: Any, panel: Any, negated_sums: Any, output: Any) -> None:
        """Emits the body of `_compute_tile`, whose arguments are given as numba array structures."""
        builder = self._builder
        indices = list(np.ndindex(_TILE_ROWS, _TILE_VECTORS))
        int16_sums = {index: cgutils.alloca_once(builder, _I16X16) for index in indices}
        int32_sums = {index: cgutils.alloca_once_value(builder, _I32X8([0] * 8)) for index in indices}
        with cgutils.for_range(builder, builder.extract_value(panel.shape, 0)) as block:
            # Partial sums may wrap around. They start at the zero point correction, so they end in range.
            for row, vector in indices:
                zero_point = self._emit_broadcast(self._emit_address(zero_points, 4 * row), _I16X16)
                address = self._emit_address(negated_sums, 32 * vector, (block.index, 32 * _TILE_VECTORS))
                correction = builder.mul(zero_point, builder.load(address, typ=_I16X16, align=1))
                builder.store(correction, int16_sums[row, vector])
            with cgutils.for_range(builder, cgutils.intp_t(_PAIR_COUNT)) as pair:
                input_terms = (block.index, _BLOCK_SIZE * _TILE_ROWS), (pair.index, 4)
                weight_terms = (block.index, _BLOCK_SIZE * _TILE_COLUMNS), (pair.index, 4 * _TILE_COLUMNS)
                for row, vector in indices:
                    input_address = self._emit_address(packed, _BLOCK_SIZE * row, *input_terms)
                    weight_address = self._emit_address(panel, 32 * vector, *weight_terms)
                    weights = builder.load(weight_address, typ=_I8X32, align=1)
                    inputs = self._emit_broadcast(input_address, _I8X32)
                    products = self._emit_pmadd("ub.sw", _I16X16, inputs, weights)
                    self._emit_accumulate(int16_sums[row, vector], products)
            for index in indices:
                widened = self._emit_pmadd("wd", _I32X8, builder.load(int16_sums[index]), _I16X16([1] * 16))
                self._emit_accumulate(int32_sums[index], widened)
        for row, vector in indices:
            address = self._emit_address(output, 32 * vector, (builder.extract_value(output.strides, 0), row))
            sums = builder.load(int32_sums[row, vector])
            builder.store(sums, builder.bitcast(address, _I32X8.as_pointer()), align=1)

    def _emit_address(self, array: Any, offset: int, *terms: tuple[ir.Value, int]) -> ir.Value:
        """Returns the address in `array` at byte `offset`, plus `index * stride` for each of `terms`."""
        builder = self._builder
        byte_offset = cgutils.intp_t(offset)
        for index, stride in terms:
            byte_offset = builder.add(byte_offset, builder.mul(index, cgutils.intp_t(stride)))
        return builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [byte_offset])

    def _emit_broadcast(self, address: ir.Value, vector_type: ir.VectorType) -> ir.Value:
        """Returns a vector of `vector_type` that repeats the four bytes at `address`."""
        builder = self._builder
        zeros = _I32X8([0] * 8)
        vector = builder.insert_element(zeros, builder.load(address, typ=cgutils.int32_t), cgutils.int32_t(0))
        return builder.bitcast(builder.shuffle_vector(vector, zeros, zeros), vector_type)

    def _emit_pmadd(
        self, suffix: str, result_type: ir.VectorType, left: ir.Value, right: ir.Value
    ) -> ir.Value:
        """Multiplies `left` and `right` element-wise, and adds adjacent pairs of products."""
        function_type = ir.FunctionType(result_type, [left.type, right.type])
        name = f"llvm.x86.avx2.pmadd.{suffix}"
        function = cgutils.get_or_insert_function(self._builder.module, function_type, name)
        return self._builder.call(function, [left, right])

    def _emit_accumulate(self, accumulator: ir.Value, addend: ir.Value) -> None:
        self._builder.store(self._builder.add(self._builder.load(accumulator), addend), accumulator)
