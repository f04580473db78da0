"""A compiled model, and the ways to call it."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._arrays import Array, as_input, dtype_of
from ._errors import InvalidError


@dataclass(frozen=True)
class Port:
    """An input or an output. An extent that may differ between calls is its name."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


def _port(port: Mapping[str, Any]) -> Port:
    names = (extent["name"] for extent in port["open"])
    shape = tuple(next(names) if extent < 0 else extent for extent in port["type"]["shape"])
    return Port(port["name"], dtype_of(port["type"]["dtype"]), shape)


class Version:
    """An entry point, as it was compiled for one choice of dimensions."""

    def __init__(self, module: _native.Module, number: int, signature: Mapping[str, Any]) -> None:
        self.inputs, self.outputs = (tuple(map(_port, signature[side])) for side in ("inputs", "outputs"))
        #: The output that may take over each input's memory.
        self.aliases: dict[int, int] = dict(signature["aliases"])
        self.open = [[(x["min"], x["max"]) for x in port["open"]] for port in signature["inputs"]]
        dtypes = ([port.dtype for port in ports] for ports in (self.inputs, self.outputs))
        self.run = _native.Entry(module, number, *dtypes).run

    def admits(self, shapes: Sequence[Sequence[int]]) -> bool:
        for port, open_bounds, shape in zip(self.inputs, map(iter, self.open), shapes, strict=True):
            bounds = [(extent, extent) if isinstance(extent, int) else next(open_bounds) for extent in port.shape]
            if len(shape) != len(bounds) or not all(x <= n <= y for n, (x, y) in zip(shape, bounds, strict=True)):
                return False
        return True


class Model:
    """One function of a compiled model, which `davit.compile` or `davit.load` makes.

    Any number of threads may call it at once, as may a forked process. It can be pickled, with its weights.
    """

    #: The function's name.
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def __init__(self, module: _native.Module, threads: int, target: str | None, name: str | None = None) -> None:
        self._module, self._threads, self._target = module, threads, target
        self._description = json.loads(module.describe())
        signatures = self._description["signatures"]
        names = list(dict.fromkeys(signature["name"] for signature in signatures))
        self.name = name or ("main" if "main" in names or not names else names[0])
        if self.name not in names:
            raise InvalidError(f"there is no entry point `{self.name}`, but only {', '.join(names)}")
        versions = [Version(module, n, x) for n, x in enumerate(signatures) if x["name"] == self.name]
        # Of those that take a call's shapes, the one with the fewest open extents is the quickest.
        self._versions = sorted(versions, key=lambda version: sum(map(len, version.open)))
        self.inputs, self.outputs = self._versions[-1].inputs, self._versions[-1].outputs
        self._names = [port.name for port in self.inputs]
        self._run = versions[0].run if len(versions) == 1 else self._choose_and_run

    def __call__(self, /, *inputs: Any, **named: Any) -> tuple[Array, ...]:
        """Gives the outputs as NumPy arrays. The inputs go by position or by name.

        An input is a NumPy array, anything with DLPack or the buffer protocol, or Python's numbers. An array must have
        the input's element type, and is read in place if it is contiguous.
        """
        return tuple(self._run(self._in_order(inputs, named) if named else list(inputs), None))

    def run(
        self,
        inputs: Sequence[Any] | Mapping[str, Any],
        *,
        keep: Collection[int | str] = (),
        out: Mapping[Any, Array | _native.DeviceArray] | None = None,
    ) -> tuple[Any, ...]:
        """As a call, with a choice of where the outputs go. Both options take outputs' positions or names.

        The outputs in `keep` stay on a GPU, as `DeviceArray`s. On a CPU they are NumPy arrays like the others.
        Those in `out` are written into the arrays that it gives. Such an array may be an input too, and is then updated
        in place if the model donates that input to the output.
        """
        places: list[Any] = [False] * len(self.outputs)
        for key, place in [*((key, True) for key in keep), *(out or {}).items()]:
            names = [port.name for port in self.outputs]
            if key not in (names if isinstance(key, str) else range(len(names))):
                raise InvalidError(f"`{self.name}` has no output {key!r}; its outputs are {', '.join(names)}")
            places[names.index(key) if isinstance(key, str) else key] = place
        return tuple(self._run(self._in_order((), inputs) if isinstance(inputs, Mapping) else list(inputs), places))

    def entry(self, name: str) -> Model:
        """Another function of the same module. They share the weights and the device."""
        return Model(self._module, self._threads, self._target, name)

    @property
    def target(self) -> str:
        """The target that runs on this machine."""
        return self._module.target()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.dvm` with the weights and the code of every target, for `davit.load` or any other runtime."""
        self._module.save(os.path.abspath(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._module.to_bytes(), self._threads, self._target, self.name)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{x.name}: {x.dtype}[{', '.join(map(str, x.shape))}]" for x in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<davit.Model {self.name}({inputs}) -> ({outputs})>"

    def _in_order(self, first: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        rest = self._names[len(first) :]
        if len(named) == len(rest) and all(name in named for name in rest):
            return [*first, *(named[name] for name in rest)]
        faults = [
            *(f"has no input `{name}`" for name in named if name not in self._names),
            *(f"was given the input `{name}` twice" for name in named if name not in rest),
            *(f"lacks the input `{name}`" for name in rest if name not in named),
            "has inputs that share a name",
        ]
        raise InvalidError(f"`{self.name}` {faults[0]}; its inputs are {', '.join(self._names)}")

    def _choose_and_run(self, inputs: list[Any], out: list[Any] | None = None) -> list[Any]:
        if len(inputs) != len(self.inputs):
            raise InvalidError(f"`{self.name}` has {len(self.inputs)} inputs, not {len(inputs)}")
        arrays = [
            x if isinstance(x, _native.DeviceArray) else as_input(x, port.name, port.dtype)
            for x, port in zip(inputs, self.inputs, strict=True)
        ]
        shapes = [array.shape for array in arrays]
        for version in self._versions:
            if version.admits(shapes):
                return version.run(arrays, out)
        compiled = " and ".join(str([port.shape for port in version.inputs]) for version in self._versions)
        raise InvalidError(f"`{self.name}` takes no inputs of the shapes {shapes}; it was compiled for {compiled}")


def _restore(module: bytes, threads: int, target: str | None, name: str) -> Model:
    return Model(_native.load(module, target, threads), threads, target, name)
