"""Lowers a JAX function to StableHLO for each kind of call, and passes JAX's arrays to and from the compiled code."""

import inspect
import math
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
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


def _give(memories: Sequence[Array], may_return: Iterable[int]) -> list[Any]:
    """Makes JAX's arrays of these, and notes those that a later call may be given back."""
    # A view holds the last array in its chain of bases. The buffer between these two ends that chain at the loan.
    loans = {n: np.frombuffer(memories[n].reshape(-1).view(np.uint8).data, np.uint8) for n in may_return}
    lent = [loans[n].view(x.dtype).reshape(x.shape) if n in loans else x for n, x in enumerate(memories)]
    results: list[Any] = jax.device_put(lent, may_alias=True)
    for n, loan in loans.items():
        _results[id(results[n])] = memories[n], weakref.ref(loan)
        weakref.finalize(results[n], _results.pop, id(results[n]), None)
    return results


def _take_back(arrays: Mapping[int, Any]) -> dict[int, tuple[Array, bool]]:
    """Deletes earlier results. Gives the memory of each, and whether no view of it or pending work of JAX's is left."""
    taken = {n: _results.pop(id(array)) for n, array in arrays.items()}
    for array in arrays.values():
        array.delete()
    if taken:
        # JAX lets go of Python's objects only when it is next asked to take one.
        jax.device_put(np.False_)
    return {n: (memory, loan() is None) for n, (memory, loan) in taken.items()}


class _Compiled:
    """A function for one kind of call."""

    def __init__(self, traced: Any, target: str, threads: int | None) -> None:
        lowered = traced.lower(lowering_platforms=("cpu",))
        (self.version,) = compile(lowered.as_text().encode(), target=target, threads=threads)._versions
        arguments = jax.tree.leaves(lowered.args_info)
        self.donated = [n for n, argument in enumerate(arguments) if argument.donated]
        self.keys_in = {n for n, argument in enumerate(arguments) if _is_key(argument.dtype)}
        self.keys_out = {n: x.dtype._impl for n, x in enumerate(jax.tree.leaves(lowered.out_info)) if _is_key(x.dtype)}
        self.structure = lowered.out_tree

    def __call__(self, leaves: list[Any]) -> Any:
        version, inputs, out, uses = self.version, list(leaves), dict[int, Array](), Counter(map(id, leaves))
        earlier = {n: leaves[n] for n in self.donated if id(leaves[n]) in _results}
        returning = {n: x for n, x in earlier.items() if uses[id(x)] == 1 and not x.is_deleted()}
        for n, (leaf, port) in enumerate(zip(leaves, version.inputs, strict=True)):
            if n not in returning:
                inputs[n] = np.asarray(jax.random.key_data(leaf) if n in self.keys_in else leaf, port.dtype)
        for n, (memory, is_free) in _take_back(returning).items():
            inputs[n] = memory
            if is_free and n in version.aliases:
                out[version.aliases[n]] = memory
        places = [out[n] if n in out else _empty(port) for n, port in enumerate(version.outputs)]
        results = _give(version.run(inputs, places), version.aliases.values())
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
        static = [(n, args[n]) for n in numbers] + [(name, kwargs[name]) for name in sorted(self.names & kwargs.keys())]
        positional = [x for n, x in enumerate(args) if n not in numbers]
        leaves, structure = jax.tree.flatten((positional, {k: x for k, x in kwargs.items() if k not in self.names}))
        key = structure, tuple(map(jax.typeof, leaves)), tuple((place, type(x), x) for place, x in static)
        if (compiled := self.compiled.get(key)) is None:
            compiled = self.compiled[key] = _Compiled(self.traceable.trace(*args, **kwargs), self.target, self.threads)
        return compiled(leaves)
