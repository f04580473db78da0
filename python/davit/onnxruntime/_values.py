"""Values that pass from one call to the next, and their bindings to a session's inputs and outputs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from davit._arrays import Array, as_array, contiguous, dtype_of

from ._errors import Fail, InvalidArgument
from ._ports import CODES, type_code, type_name

if TYPE_CHECKING:
    from ._session import InferenceSession


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise Fail(f"there is no device `{device_type}`, but only `cpu`")


def _dtype(element_type: int | DTypeLike) -> np.dtype[Any]:
    """From ONNX's code, or from NumPy's type."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    for element, code in CODES.items():
        if code == element_type and element != "string":
            return dtype_of(element)
    raise InvalidArgument(f"the element type {element_type} is not supported")


def _at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """The caller's own memory, which it must keep."""
    dtype = _dtype(element_type)
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if not address:
        raise InvalidArgument("a tensor that has elements cannot be at the address 0")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))


class OrtValue:
    """A tensor. It shares the memory of the array that it is made from, if that is contiguous."""

    __slots__ = ("__weakref__", "_value")

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        _check_device(device_type)
        return cls(contiguous(np.asarray(numpy_obj)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        return cls(contiguous(data).view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        _check_device(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        return cls(contiguous(as_array(data)))

    def numpy(self) -> Array:
        """Its memory, not a copy."""
        if not self.is_tensor():
            raise Fail("the value is no tensor")
        array: Array = self._value
        return array

    def update_inplace(self, data: Array | OrtValue) -> None:
        own, new = self.numpy(), np.asarray(data)
        if (new.dtype, new.size) != (own.dtype, own.size):
            raise InvalidArgument(f"the value has {own.size} elements of {own.dtype}, not {new.size} of {new.dtype}")
        own[...] = new.reshape(own.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        return type_name(self.numpy().dtype.name)

    def element_type(self) -> int:
        return type_code(self.numpy().dtype)

    def data_ptr(self) -> int:
        return int(self.numpy().ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return int(self.numpy().nbytes)

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()


class IOBinding:
    """The memory of a call's inputs and outputs.

    One value may be both an input and an output. A decoder's cache is then updated in place.
    """

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        #: Each call makes a new value for an output that has None.
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._session._input_names:
            raise InvalidArgument(f"the model has no input `{name}`")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._value)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _check_device(device_type)
        self.bind_cpu_input(name, _at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _check_device(device_type)
        if buffer_ptr is None:
            return self.bind_ortvalue_output(name, None)
        if element_type is None or shape is None:
            raise ValueError("an output at `buffer_ptr` needs `element_type` and `shape`")
        self.bind_ortvalue_output(name, OrtValue(_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue | None) -> None:
        self._session._position(name)
        self._outputs[name] = ortvalue
        self._results.pop(name, None)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        values = [self._results.get(name, bound) for name, bound in self._outputs.items()]
        if None in values:
            raise Fail("the outputs have no values until `run_with_iobinding` is called")
        return [value for value in values if value]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value._value.copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """A call is over when it returns."""

    synchronize_outputs = synchronize_inputs
