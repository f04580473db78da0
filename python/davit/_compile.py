"""Makes models: from their sources, through the cache of compiled code, or from a `.dvm`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

from . import _native
from ._arrays import ELEMENTS, Array, as_array, contiguous
from ._errors import InvalidError, UnsupportedError
from ._model import Model

Path = str | os.PathLike[str]
Content = bytes | bytearray | memoryview

MAX_THREADS = 1024
MAX_OPEN_EXTENT = 2**31 - 1
CACHE_LIMIT_MB = 1000


def _cache_folder() -> str | None:
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "davit", "compiled")
    return os.environ.get("DAVIT_CACHE", usual) or None


def _cache_limit() -> int:
    text = os.environ.get("DAVIT_CACHE_LIMIT_MB") or str(CACHE_LIMIT_MB)
    if not text.replace(".", "", 1).isdecimal():
        raise InvalidError(f"DAVIT_CACHE_LIMIT_MB must be a number of megabytes, not {text!r}")
    return min(int(float(text) * 1e6), 2**63)


@dataclass
class _Request:
    """What the native library reads."""

    targets: list[str]
    threads: int
    entries: list[str]
    shapes: list[tuple[str, list[int]]]
    check_indices: bool
    bf16_products: bool
    dims: list[tuple[str, list[int]]] = field(default_factory=list)
    bounds: list[tuple[str, int, int]] = field(default_factory=list)
    weight_files: list[str | bytes] = field(default_factory=list)
    weight_arrays: list[tuple[str, str, Array]] = field(default_factory=list)
    cache_folder: str | None = field(default_factory=_cache_folder)
    cache_limit: int = field(default_factory=_cache_limit)


def compile(
    source: Path | Content,
    *,
    target: str | Sequence[str] = "cpu",
    threads: int | None = None,
    weights: Path | Sequence[Path] | Mapping[str, Any] | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    entry: str | Sequence[str] = (),
    check_indices: bool = False,
    bf16_products: bool = False,
) -> Model:
    """Compiles an ONNX or StableHLO model, or finds its code in the cache.

    Args:
        source: A path, the bytes of a file, or StableHLO text.
        target: One or more of the names that `davit targets` lists. Code that cannot run here can still be saved.
        threads: How many share a call on a CPU. The default is all the cores that the process may use.
        weights: Arrays by name, or `.safetensors` and `.npz` files. Each binds the input of its name, as a constant.
        dims: For named dimensions: an extent, a list of extents to compile for, or a `range` that bounds the extent.
            The others stay open, for each call to choose.
        shapes: The whole shapes of inputs, by name.
        entry: The functions of a StableHLO module. The result calls the first, and `Model.entry` gives the others.
        check_indices: Whether an index of an ONNX model that is out of range is an error, or takes the nearest element.
        bf16_products: Whether a CPU that multiplies bf16 rounds both sides of f32 products by weights to it.
    """
    if isinstance(source, str) and "{" in source and not os.path.exists(source):
        source = source.encode()
    request = _Request(
        targets=_listed(target),
        threads=_threads(threads),
        entries=_listed(entry),
        shapes=[(name, _extents(name, shape)) for name, shape in (shapes or {}).items()],
        check_indices=check_indices,
        bf16_products=bf16_products,
    )
    if not request.targets:
        raise InvalidError("`target` must name at least one")
    for name, extents in (dims or {}).items():
        if not isinstance(extents, range) or extents.step != 1:
            request.dims.append((name, _extents(name, [extents] if isinstance(extents, SupportsIndex) else extents)))
        elif 0 <= extents.start < extents.stop <= MAX_OPEN_EXTENT + 1:
            request.bounds.append((name, extents.start, extents.stop - 1))
        else:
            raise InvalidError(f"the bounds of `{name}` must hold some extents from 0 to 2^31 - 1, unlike {extents}")
    if isinstance(weights, Mapping):
        request.weight_arrays = [_weight(name, value) for name, value in weights.items()]
    elif weights is not None:
        request.weight_files = [locate(x) for x in ([weights] if isinstance(weights, str | os.PathLike) else weights)]
    model = Model(_native.compile(locate(source), request), request.threads, None, next(iter(request.entries), None))
    for note in model._description["notes"]:
        warnings.warn(note, stacklevel=2)
    return model


def load(source: Path | Content, *, target: str | None = None, threads: int | None = None) -> Model:
    """Opens a `.dvm`, from its path or its bytes. It holds machine code, so load only those that you trust.

    A file is mapped, and must not be changed in place while the model lives. `Model.save` replaces one safely.

    Args:
        target: Considers only this target of the file, or this family. The default is the best that can run here.
        threads: As for `compile`.
    """
    module = _native.load(locate(source), target, _threads(threads))
    module.target()
    return Model(module, _threads(threads), target)


def locate(source: Path | Content) -> str | bytes:
    """A path or content, as the native library tells them apart. To it, `-` would be standard input."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    path = os.fsdecode(source)
    return "./-" if path == "-" else path


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _threads(threads: int | None) -> int:
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise InvalidError(f"`threads` must be from 1 to {MAX_THREADS}, not {threads}")
    return threads or 0


def _extents(name: str, extents: Sequence[Any]) -> list[int]:
    if not all(isinstance(extent, SupportsIndex) and 0 <= int(extent) < 2**63 for extent in extents):
        raise InvalidError(f"the extents of `{name}` must be whole numbers from 0 on, not {extents!r}")
    return [int(extent) for extent in extents]


def _weight(name: str, value: Any) -> tuple[str, str, Array]:
    array = contiguous(as_array(value))
    if array.dtype.name not in ELEMENTS:
        raise UnsupportedError(f"the weight `{name}` has elements of {array.dtype}, which are not supported")
    return name, ELEMENTS[array.dtype.name], array
