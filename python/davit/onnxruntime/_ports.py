"""A model's inputs, outputs and metadata, as ONNX Runtime describes them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from davit._arrays import ELEMENTS, Array
from davit._model import Port

# Davit's element types by ONNX's codes, which start at 1. A string is NumPy's `object`.
_ELEMENTS = """
    f32 ui8 i8 ui16 i16 i32 i64 string bool f16 f64 ui32 ui64 complex<f32> complex<f64> bf16
    f8E4M3FN f8E4M3FNUZ f8E5M2 f8E5M2FNUZ ui4 i4 f4E2M1FN f8E8M0FNU ui2 i2 f6E2M3FN f6E3M2FN
"""
CODES = {element: code for code, element in enumerate(_ELEMENTS.split(), 1)}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An open extent is its name, or None if it has none."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata(declared: Mapping[str, Any]) -> ModelMetadata:
    texts = {key: value for key, value in declared.items() if isinstance(value, str)}
    version = 2**63 - 1 if declared["version"] is None else declared["version"]
    return ModelMetadata(**texts, version=version, custom_metadata_map=dict(declared["properties"]))


def type_name(numpy_name: str) -> str:
    names = {"float32": "float", "float64": "double", "object": "string"}
    return f"tensor({names.get(numpy_name, numpy_name.replace('_', ''))})"


def type_code(dtype: np.dtype[Any]) -> int:
    return CODES[ELEMENTS.get(dtype.name, "string")]


def node_arg(declared: Mapping[str, Any], numpy_name: str, compiled: Port | None, dims: Mapping[str, int]) -> NodeArg:
    """What the model declares, and what compiling found out about the rest."""
    labels, shape = declared["labels"], list[int | str | None]()
    if labels and labels["are_keys"]:
        return NodeArg(declared["name"], f"seq(map({'string' if labels['strings'] else 'int64'},tensor(float)))", [])
    for dim in declared["dims"] or ():
        shape.append(
            None if dim == "Unknown" else dim["Fixed"] if "Fixed" in dim else dims.get(dim["Named"], dim["Named"])
        )
    if compiled and (declared["dims"] is None or len(shape) == len(compiled.shape)):
        pairs = zip(shape or [None] * len(compiled.shape), compiled.shape, strict=True)
        shape = [known if isinstance(known, int) else own for own, known in pairs]
    return NodeArg(declared["name"], type_name("object" if labels else numpy_name), shape)


def labelled(array: Array, labels: Mapping[str, Any]) -> Any:
    """A classifier's output with its labels put back: a map for each row of scores, or a string for each class."""
    classes = labels["strings"] or labels["ints"]
    if not labels["are_keys"]:
        return np.array(classes, object)[array]
    return [dict(zip(classes, row, strict=True)) for row in np.atleast_2d(array).tolist()]
