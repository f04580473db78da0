from davit.onnxruntime._session import InferenceSession
from davit.onnxruntime._values import IOBinding, OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
