"""Lowers a JAX function to StableHLO for each kind of call, and passes JAX's arrays to and from the compiled code."""

import inspect
import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from ._arrays import Array
from ._compile import compile
from ._model import Port

#: JAX takes memory with this alignment without a copy.
ALIGNMENT = 64

#: By the id of a result that still lives: its memory, and the loan of that which JAX holds.
_results: dict[int, tuple[Array, weakref.ref[Array]]] = {}


def _listed(items: Any) -> list[Any]:
    return [] if items is None else [items] if isinstance(items, int | str) else list(items)


def _is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def _empty(port: Port) -> Array:
    shape = [int(extent) for extent in port.shape]
    memory = np.empty(math.prod(shape) * port.dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, port.dtype, memory, -memory.__array_interface__["data"][0] % ALIGNMENT)


def _give(memory: Array, may_return: bool) -> Any:
    if not may_return:
        return jax.device_put(memory, may_alias=True)
    # A view holds the last array in its chain of bases. The buffer between these two ends that chain at the loan.
    loan = np.frombuffer(memory.reshape(-1).view(np.uint8).data, np.uint8)
    result = jax.device_put(loan.view(memory.dtype).reshape(memory.shape), may_alias=True)
    _results[id(result)] = memory, weakref.ref(loan)
    weakref.finalize(result, _results.pop, id(result), None)
    return result


def _take_back(array: Any) -> tuple[Array, bool] | None:
    """Deletes an earlier result. Gives its memory, and whether no view of it or pending work of JAX's is left."""
    memory, loan = _results.pop(id(array), (None, None))
    if memory is None or loan is None or array.is_deleted():
        return None
    array.delete()
    # JAX lets go of Python's objects only when it is next asked to take one.
    jax.device_put(np.False_)
    return memory, loan() is None


class _Compiled:
    """A function for one kind of call."""

    def __init__(self, traced: Any, target: str, threads: int | None) -> None:
        lowered = traced.lower(lowering_platforms=("cpu",))
        # For a TPU, JAX writes solvers as StableHLO's own ops.
        if "custom_call @lapack_" in (text := lowered.as_text()):
            text = traced.lower(lowering_platforms=("tpu",)).as_text()
        (self.version,) = compile(text.encode(), target=target, threads=threads)._versions
        arguments = jax.tree.leaves(lowered.args_info)
        self.donated = [n for n, argument in enumerate(arguments) if argument.donated]
        self.keys_in = {n for n, argument in enumerate(arguments) if _is_key(argument.dtype)}
        self.keys_out = {n: x.dtype._impl for n, x in enumerate(jax.tree.leaves(lowered.out_info)) if _is_key(x.dtype)}
        self.structure = lowered.out_tree

    def __call__(self, leaves: list[Any]) -> Any:
        version, inputs, out = self.version, list(leaves), dict[int, Array]()
        # Only what is not donated is read now, since a view would keep an array from being given up.
        returning = [n for n in self.donated if id(leaves[n]) in _results and sum(x is leaves[n] for x in leaves) == 1]
        for n, (leaf, port) in enumerate(zip(leaves, version.inputs, strict=True)):
            if n not in returning:
                inputs[n] = np.asarray(jax.random.key_data(leaf) if n in self.keys_in else leaf, port.dtype)
        for n in returning:
            inputs[n], is_free = _take_back(leaves[n]) or (np.asarray(leaves[n]), False)
            if is_free and n in version.aliases:
                out[version.aliases[n]] = inputs[n]
        places = [out[n] if n in out else _empty(port) for n, port in enumerate(version.outputs)]
        aliased = set(version.aliases.values())
        results = [_give(memory, n in aliased) for n, memory in enumerate(version.run(inputs, places))]
        for n in self.donated:
            if isinstance(leaves[n], jax.Array) and not leaves[n].is_deleted():
                leaves[n].delete()
        for n, implementation in self.keys_out.items():
            results[n] = jax.random.wrap_key_data(results[n], impl=implementation)
        return self.structure.unflatten(results)


class Jitted:
    def __init__(
        self, function: Callable[..., Any], options: Mapping[str, Any], target: str, threads: int | None
    ) -> None:
        self.traceable, self.target, self.threads = jax.jit(function, keep_unused=True, **options), target, threads
        self.compiled: dict[tuple[Any, ...], _Compiled] = {}
        self.numbers, self.names = (set(_listed(options[f"static_arg{kind}"])) for kind in ("nums", "names"))
        # As in JAX, either option implies the other if that is not given.
        if bool(self.numbers) != bool(self.names):
            for number, parameter in enumerate(inspect.signature(function).parameters.values()):
                is_static = number in self.numbers or parameter.name in self.names
                if is_static and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                    self.numbers.add(number)
                    self.names.add(parameter.name)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        numbers = sorted(n % len(args) for n in self.numbers if -len(args) <= n < len(args))
        static = [
            *((n, args[n]) for n in numbers),
            *((name, kwargs[name]) for name in sorted(self.names & kwargs.keys())),
        ]
        dynamic = (
            [x for n, x in enumerate(args) if n not in numbers],
            {k: x for k, x in kwargs.items() if k not in self.names},
        )
        leaves, structure = jax.tree.flatten(dynamic)
        key = structure, tuple(map(jax.typeof, leaves)), tuple((place, type(x), x) for place, x in static)
        if (compiled := self.compiled.get(key)) is None:
            compiled = self.compiled[key] = _Compiled(self.traceable.trace(*args, **kwargs), self.target, self.threads)
        return compiled(leaves)
