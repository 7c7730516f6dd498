"""A restricted unpickler for words and NumPy vectors that cannot execute code.

A pickle can call any global that it references. The few globals in NumPy's pickles are mapped to substitutes that
store only numbers and bytes, and all others are rejected. NumPy's constructors are never called by the pickle, because
they can be made to interpret bytes as pointers.
"""

import io
import pickle
from typing import Any, override

import numpy as np


def _decode_text(value: bytes | str) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class _Dtype:
    def __init__(self, code: bytes | str, *_: Any) -> None:
        if _decode_text(code) not in ("f2", "f4", "f8"):
            raise pickle.UnpicklingError(f"it contains an array of type {code!r}, not of floats")
        self.dtype = np.dtype(_decode_text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if _decode_text(state[1]) == ">" else "<")


class _Array:
    def __init__(self, *_: Any) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.values = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


def _create_array_from_buffer(*arguments: Any) -> _Array:
    array = _Array()
    array.values = _from_buffer(*arguments)
    return array


class _Unpickler(pickle.Unpickler):
    @override
    def find_class(self, module: str, name: str) -> Any:
        substitutes = {
            ("numpy", "ndarray"): _Array,
            ("numpy", "dtype"): _Dtype,
            ("numpy.core.multiarray", "_reconstruct"): _Array,
            ("numpy.core.multiarray", "scalar"): lambda dtype, data: float(np.frombuffer(data, dtype.dtype)[0]),
            ("numpy.core.numeric", "_frombuffer"): _create_array_from_buffer,
            # Python 3 serializes bytes with this call in protocols 0 to 2.
            ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
        }
        substitute: Any = substitutes.get((module.replace("._core", ".core"), name))
        if substitute is None:
            raise pickle.UnpicklingError(f"global {module}.{name} is not allowed in a word vector file")
        # A pickle can also set attributes on a global, so each lookup returns a new wrapper.
        return lambda *arguments: substitute(*arguments)


def unpickle_vectors(data: bytes) -> tuple[list[str], np.ndarray]:
    """Load words and their float32 matrix of shape `(word_count, dimension)` from a Python 2 or 3 pickle."""
    words, vectors = _Unpickler(io.BytesIO(data), encoding="bytes").load()
    matrix = np.array(vectors, np.float32)
    if matrix.ndim != 2 or len(matrix) != len(words) or not all(isinstance(word, str | bytes) for word in words):
        raise ValueError(f"expected a vector for each of {len(words)} words, found the shape {matrix.shape}")
    return [_decode_text(word) for word in words], matrix
