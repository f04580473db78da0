"""Element types, and the conversion of whatever a caller passes into an array that kernels can read."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidError

Array = NDArray[Any]

_PLAIN = {
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}
_MINIFLOATS = "4E2M1FN 6E2M3FN 6E3M2FN 8E3M4 8E4M3 8E4M3FN 8E4M3FNUZ 8E4M3B11FNUZ 8E5M2 8E5M2FNUZ 8E8M0FNU"
_NARROW = {
    "bf16": "bfloat16",
    **{f"{sign}i{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4)},
    **{f"f{form}": f"float{form[0]}_{form[1:].lower()}" for form in _MINIFLOATS.split()},
}
#: NumPy's name for each of Davit's element types.
NAMES = _PLAIN | _NARROW
ELEMENTS = {name: element for element, name in NAMES.items()}


def dtype_of(element: str) -> np.dtype[Any]:
    if element in _PLAIN:
        return np.dtype(_PLAIN[element])
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _NARROW[element]))
    return dtype


def as_array(value: Any) -> Array:
    """The memory of anything with NumPy's array protocol, DLPack or the buffer protocol, uncopied if it can be."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        # PyTorch gives NumPy neither a parameter, nor a type from ml_dtypes.
        name = str(value.dtype).removeprefix("torch.")
        if name in _NARROW.values():
            value = value.detach().view(torch.int16 if name == "bfloat16" else torch.uint8)
            return np.asarray(value.numpy(force=True)).view(dtype_of(ELEMENTS[name]))
        return np.asarray(value.numpy(force=True))
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.asarray(np.from_dlpack(value))
    return np.asarray(memoryview(value) if isinstance(value, bytes) else value)


def contiguous(array: Array) -> Array:
    """The array, or a copy that is row-major, aligned and in this machine's byte order."""
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="), order="C")


def as_input(value: Any, name: str, dtype: np.dtype[Any]) -> Array:
    """An array must have the type already. Python's numbers, and lists of them, take it if they fit."""
    try:
        array = contiguous(as_array(value))
    except (BufferError, TypeError, ValueError) as error:
        raise InvalidError(f"input `{name}` cannot be read as an array: {error}") from error
    if array.dtype == dtype:
        return array
    if type(value) not in (bool, int, float, complex, list, tuple) or array.dtype.kind not in "biufc":
        given = type(value).__name__ if array.dtype == object else array.dtype
        raise InvalidError(f"input `{name}` takes {dtype}, but was given {given}")
    if array.dtype.kind != "c" or dtype.kind == "c":
        with np.errstate(invalid="ignore"):
            converted = array.astype(dtype)
        if dtype.kind == "c" or "float" in dtype.name or np.array_equal(converted, array):
            return converted
    raise InvalidError(f"input `{name}` takes {dtype}, but was given numbers that do not fit that")
