"""Compiles ONNX and StableHLO models to machine code, and calls them on arrays.

    model = davit.compile("model.onnx")
    (logits,) = model(input_ids=ids)

`davit.jit` does that for a JAX function, and `torch.compile(module, backend="davit")` for a PyTorch module.
`davit.onnxruntime` has the interface of ONNX Runtime.
"""

from . import _native
from ._compile import compile, load
from ._errors import Error, InvalidError, LimitError, UnsupportedError
from ._jit import jit
from ._model import Model, Port
from ._native import DeviceArray

__all__ = [
    "DeviceArray",
    "Error",
    "InvalidError",
    "LimitError",
    "Model",
    "Port",
    "UnsupportedError",
    "compile",
    "jit",
    "load",
]
__version__ = _native.VERSION

_native.locate(_native.__file__)
