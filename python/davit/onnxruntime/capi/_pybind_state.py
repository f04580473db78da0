from davit.onnxruntime.capi.onnxruntime_pybind11_state import *
