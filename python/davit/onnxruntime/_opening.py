"""Compiles a session's model: once for all shapes or, if it must be, for those of each call."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Mapping
from typing import Any

from davit import _native
from davit._arrays import as_input, dtype_of
from davit._compile import MAX_THREADS, compile
from davit._errors import Error, InvalidError, UnsupportedError
from davit._model import Model

from . import _errors
from ._options import SessionOptions

#: How many sets of shapes stay loaded. The cache on disk has the code of the others.
SHAPES_KEPT = 8


class Opened:
    """A model with its declarations. `run` takes the inputs in order, and the arrays of the outputs if any are bound."""

    def __init__(self, source: str | bytes, options: SessionOptions) -> None:
        if isinstance(source, str) and not os.path.exists(source):
            raise _errors.NoSuchFile(f"the model {source} does not exist")
        self.source = os.path.abspath(source) if isinstance(source, str) else source
        self.threads = min(max(options.intra_op_num_threads, 0), MAX_THREADS) or None
        self.dims: dict[str, int] = {}
        self.model: Model | None = None
        if options._dims:
            declared = [dim for port in self._declared()["inputs"] for dim in port["dims"] or ()]
            self.dims = {name: extent for name, extent in options._dims.items() if {"Named": name} in declared}
        try:
            self.model = self._compile(())
        except Error as error:
            self.interface = self._declared()
            # The compiler's help says so if it needs some extents, or a rank, to be given.
            if not any(option in (error.help or "") for option in ("`--dim ", "`--shape ")):
                kinds = {InvalidError: _errors.InvalidGraph, UnsupportedError: _errors.NotImplemented}
                raise _errors._as(kinds.get(type(error), _errors.Fail), error) from None
            self._for_shapes = functools.lru_cache(SHAPES_KEPT)(self._compile)
            self.run = self._compile_and_run
        else:
            self.interface = self.model._description["interface"] or self._declared()
            self.run = self.model._run

    def _declared(self) -> Mapping[str, Any]:
        try:
            interface: Mapping[str, Any] | None = json.loads(_native.interface(self.source))
        except Error as error:
            raise _errors._as(_errors.InvalidProtobuf, error) from None
        if interface is None:
            raise _errors.InvalidProtobuf(f"{self.source if isinstance(self.source, str) else 'it'} is no ONNX model")
        return interface

    def _compile(self, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> Model:
        return compile(self.source, threads=self.threads, dims=self.dims, shapes=dict(shapes), check_indices=True)

    def _compile_and_run(self, inputs: list[Any], out: list[Any] | None = None) -> list[Any]:
        ports = zip(inputs, self.interface["inputs"], strict=True)
        arrays = {port["name"]: as_input(x, port["name"], dtype_of(port["element"])) for x, port in ports}
        return self._for_shapes(tuple((name, x.shape) for name, x in arrays.items()))._run([*arrays.values()], out)
