"""Compiles loops with numba."""

from collections.abc import Callable, Sequence
from functools import cached_property, update_wrapper
from typing import Any

from combo_beam.corpus.arrays import Array


def jit_compile(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Returns `function` compiled by `numba.njit` with `options`, without the GIL and with a disk cache."""
    import numba

    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # No cache directory is writable, as on an executor without a home directory.
        return numba.njit(function, **options)


def jit_vectorize(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` compiled with floating-point reassociation, which SIMD reductions require."""
    return jit_compile(function, fastmath={"reassoc", "contract", "nsz", "arcp"})


class LazyJit:
    """Interprets `function` until its inputs are large enough to amortize importing numba, then compiles it.

    Both versions must give bit-identical results. The input size is the element count of the first argument.

    Args:
        function: The function to compile.
        max_interpreted_size: The total input size, over all calls, above which the compiled version runs.
        helpers: All plain functions that `function` calls, directly or not.
        python_function: A faster equivalent of `function` for the interpreter.
    """

    _MAX_INTERPRETED_CALL_SIZE = 50_000

    def __init__(
        self,
        function: Callable[..., Any],
        max_interpreted_size: int,
        helpers: Sequence[Callable[..., Any]] = (),
        python_function: Callable[..., Any] | None = None,
    ) -> None:
        self._function = function
        self._python_function = python_function or function
        self._helpers = helpers
        self._remaining_size = max_interpreted_size
        update_wrapper(self, function)

    def __call__(self, array: Array, *arguments: Any) -> Any:
        """Returns `function(array, *arguments)`, from the version that `array.size` selects."""
        if self.should_compile(array.size):
            return self._compiled_function(array, *arguments)
        return self._python_function(array, *arguments)

    def should_compile(self, size: int) -> bool:
        """Records an input of `size` elements, and returns whether to compile. Once True, it stays True."""
        self._remaining_size = -1 if size > self._MAX_INTERPRETED_CALL_SIZE else self._remaining_size - size
        return self._remaining_size < 0

    @cached_property
    def _compiled_function(self) -> Callable[..., Any]:
        from numba.extending import register_jitable

        for helper in self._helpers:
            register_jitable(error_model="numpy", forceinline=True)(helper)
        return jit_compile(self._function)
