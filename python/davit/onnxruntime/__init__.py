"""ONNX Runtime's Python interface, over Davit.

    import davit.onnxruntime as onnxruntime

For a library that imports `onnxruntime` itself, do this before importing it:

    import sys, davit.onnxruntime; sys.modules["onnxruntime"] = davit.onnxruntime
"""

from importlib.machinery import PathFinder

from . import capi
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from ._ports import ModelMetadata, NodeArg
from ._session import InferenceSession
from ._values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

#: The release whose interface this is. Programs compare it with the least that they need.
__version__ = "1.32.0"

# Libraries import ONNX Runtime's tools, such as `onnxruntime.transformers`. Those are plain Python, and run over this.
if _installed := PathFinder.find_spec("onnxruntime"):
    __path__ += _installed.submodule_search_locations or []


def get_version_string() -> str:
    return __version__
