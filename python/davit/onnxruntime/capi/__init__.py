"""Where programs look for ONNX Runtime's exceptions and classes.

In `onnxruntime`'s place these modules are imported a second time, under its name. So they define nothing themselves.
"""

from . import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
