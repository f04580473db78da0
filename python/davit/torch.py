"""The back end that `torch.compile(module, backend="davit")` finds. It is for inference on tensors of the CPU.

Each graph goes through PyTorch's ONNX exporter. Its parameters and buffers become constants, and it is compiled again
when one of them changes.
"""

from __future__ import annotations

import json
import logging
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from . import _native
from ._arrays import Array, as_array
from ._compile import compile
from ._errors import InvalidError, UnsupportedError
from ._model import Model

__all__ = ["backend"]

OPTIONS = {"target": "cpu", "threads": None, "freeze": True}
#: Dynamo gives modules of one class one graph. This many sets of their weights stay packed.
MODELS_KEPT = 64


def backend(
    graph: torch.fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` takes `target` and `threads`, as `davit.compile` does, and `freeze=False` to keep weights as inputs."""
    if unknown := set(options or ()) - set(OPTIONS):
        raise InvalidError(f"the back end has no option {min(unknown)!r}, but only {', '.join(OPTIONS)}")
    return _Graph(graph, example_inputs, OPTIONS | dict(options or {})).call


class _NoGradient(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Marks a result as depending on the inputs, so that training fails rather than leaves them without gradients."""

    @staticmethod
    def forward(_context: Any, result: torch.Tensor, _input: torch.Tensor) -> torch.Tensor:
        return result.detach()

    @staticmethod
    def backward(_context: Any, *_gradients: Any) -> Any:
        raise UnsupportedError("the back end `davit` is for inference, and computes no gradients")


class _Exportable(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, forward: Callable[[Sequence[torch.Tensor]], Any]) -> None:
        super().__init__()
        self.function = forward

    def forward(self, tensors: Sequence[torch.Tensor]) -> Any:
        return self.function(tensors)


def _as_tensor(array: Array) -> torch.Tensor:
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


class _Graph:
    def __init__(self, graph: torch.fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.graph, self.options = graph, options
        traced = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
        self.tensors = [n for n, x in enumerate(traced) if isinstance(x, torch.Tensor)]
        for n in self.tensors:
            if examples[n].device.type != "cpu":
                raise UnsupportedError(f"the back end `davit` takes tensors of the CPU, not of {examples[n].device}")
        # Dynamo marks a module's parameters and buffers. A tensor of inference mode does not count its changes.
        self.weights = [
            n
            for n in self.tensors
            if options["freeze"] and _is_weight(graph, n, examples[n]) and not examples[n].is_inference()
        ]
        self.open_axes = [
            [axis for axis, x in enumerate(traced[n].shape) if isinstance(x, torch.SymInt)] for n in self.tensors
        ]
        places = {
            str(traced[n].shape[axis]): (k, axis) for k, n in enumerate(self.tensors) for axis in self.open_axes[k]
        }
        others = [n for n in range(len(traced)) if n not in self.tensors]
        # An argument that is no tensor is an extent of one, or else a number that the graph is compiled for.
        self.extents = {n: places[str(traced[n])] for n in others if str(traced[n]) in places}
        self.numbers = [n for n in others if n not in self.extents]
        (results,) = graph.graph.find_nodes(op="output")[0].args
        self.is_tensor = [isinstance(node.meta["example_value"], torch.Tensor) for node in results]
        self.exports: dict[Hashable, bytes] = {}
        self.models: dict[Hashable, tuple[Hashable, list[Any], Model]] = {}

    def call(self, *arguments: Any) -> Sequence[Any]:
        if not self.is_tensor:
            self.export(arguments)
            return ()
        model = self.model(arguments)
        arrays = model(*(as_array(arguments[int(port.name.removeprefix("input"))]) for port in model.inputs))
        results = [
            _as_tensor(x) if is_tensor else x.item() for x, is_tensor in zip(arrays, self.is_tensor, strict=True)
        ]
        if torch.is_grad_enabled():
            for source in [arguments[n] for n in self.tensors if arguments[n].requires_grad][:1]:
                has_gradient = [isinstance(x, torch.Tensor) and x.is_floating_point() for x in results]
                results = [
                    _NoGradient.apply(x, source) if has else x for x, has in zip(results, has_gradient, strict=True)
                ]
        return results

    def model(self, arguments: Sequence[Any]) -> Model:
        weights, numbers = [arguments[n] for n in self.weights], tuple(arguments[n] for n in self.numbers)
        key, state = (numbers, *map(id, weights)), tuple((x._version, x.data_ptr()) for x in weights)
        if (kept := self.models.get(key)) and kept[0] == state:
            return kept[2]
        if numbers not in self.exports:
            self.exports[numbers] = self.export(arguments)
        used = {port["name"] for port in json.loads(_native.interface(self.exports[numbers]))["inputs"]}
        model = compile(
            self.exports[numbers],
            target=self.options["target"],
            threads=self.options["threads"] or torch.get_num_threads(),
            weights={f"input{n}": arguments[n] for n in self.weights if f"input{n}" in used},
            check_indices=True,
        )
        # The weights are held so that no others can take their ids.
        self.models = dict([*self.models.items()][1 - MODELS_KEPT :]) | {key: (state, weights, model)}
        return model

    def export(self, arguments: Sequence[Any]) -> bytes:
        def forward(tensors: Sequence[torch.Tensor]) -> Any:
            extents = {n: tensors[k].shape[axis] for n, (k, axis) in self.extents.items()}
            return self.graph(
                *(dict(enumerate(arguments)) | dict(zip(self.tensors, tensors, strict=True)) | extents).values()
            )

        tensors = [arguments[n].detach() for n in self.tensors]
        open_axes = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in self.open_axes]
        log = logging.getLogger("torch.onnx")
        level = log.level
        # The exporter's remarks are about a module that the caller never sees.
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            log.setLevel(logging.ERROR)
            try:
                program = torch.export.export(
                    _Exportable(forward).eval(), (tensors,), dynamic_shapes=(open_axes,), strict=False
                )
                names = [f"input{n}" for n in self.tensors]
                exported = torch.onnx.export(program, input_names=names, dynamo=True, optimize=False, verbose=False)
            except (RuntimeError, torch.onnx.OnnxExporterError) as error:
                raise UnsupportedError(f"PyTorch cannot export the graph to ONNX: {error}") from error
            finally:
                log.setLevel(level)
        if exported.exported_program.graph_signature.user_inputs_to_mutate:
            raise UnsupportedError(
                "the graph changes an input, a parameter or a buffer in place; is the module in training mode?"
            )
        return bytes(exported.model_proto.SerializeToString())


def _is_weight(graph: torch.fx.GraphModule, number: int, example: torch.Tensor) -> bool:
    node = graph.graph.find_nodes(op="placeholder")[number]
    return isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())
