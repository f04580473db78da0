"""What a language model is made of: products with codes of a few bits, and attention over a cache."""

from pathlib import Path

import numpy as np
import pytest
from support import assert_close, command, in_place, model, node, onnx_runtime, run_file, succeed

random = np.random.default_rng(0)
TARGETS = ["cpu", "cpu-x86_64-v1", "wasm-simd", "wasm-relaxed"]
Arrays = dict[str, np.ndarray]


def packed(codes: np.ndarray, bits: int) -> np.ndarray:
    """The codes along the last axis, in bytes."""
    count = 8 // bits
    padded = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % count)])
    return (padded.reshape(*codes.shape[:-1], -1, count) << bits * np.arange(count)).sum(-1).astype(np.uint8)


def rounded(x: np.ndarray, block: int) -> np.ndarray:
    blocks = x.astype(np.float32).reshape(len(x), -1, block)
    scales = np.abs(blocks).max(-1, keepdims=True) * np.float32(1 / 127) + np.finfo(np.float32).tiny
    return (np.round(blocks / scales) * scales).reshape(x.shape)


@pytest.mark.parametrize(
    ("bits", "block", "zeros", "dtype", "depth", "columns", "level"),
    [
        (4, 32, None, np.float32, 96, 531, 4),
        (4, 16, "packed", np.float32, 48, 40, 4),
        (4, 128, "floats", np.float16, 256, 7, 4),
        (4, 32, None, np.float32, 20480, 20, 4),
        (8, 32, "packed", np.float32, 64, 300, 4),
        (2, 64, None, np.float32, 128, 33, 4),
        (4, 32, None, np.float32, 160, 528, 0),
        (8, 32, "floats", np.float32, 160, 528, 1),
    ],
)
def test_a_product_rounds_its_input_only_if_the_file_allows(
    tmp_path: Path, bits: int, block: int, zeros: str | None, dtype: type, depth: int, columns: int, level: int
) -> None:
    shape = (columns, depth // block)
    codes, scales = random.integers(1 << bits, size=(*shape, block)), random.normal(size=shape).astype(dtype)
    # With the first row, these make the largest sum that a block can have.
    codes[0] = (1 << bits) - 1
    points = random.integers(1 << bits, size=shape) if zeros else np.full(shape, 1 << bits - 1)
    constants = {"w": packed(codes, bits), "s": scales}
    if zeros:
        constants["z"] = packed(points, bits) if zeros == "packed" else points.astype(dtype)
    weights = ((codes - points[..., None]) * scales[..., None].astype(float)).reshape(columns, depth)
    x = random.normal(size=(11, depth)).astype(dtype)
    x[0], x[1, :block] = -3, 0
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": level}
    product = node("com.microsoft.MatMulNBits", " ".join(["x", *constants]), **attributes)
    (tmp_path / "model").write_bytes(model([product], {"x": x}, constants, dims={"x": [None, depth]}))

    assert ("by codes" in succeed(tmp_path, "compile", "model", "--emit", "flow")) == (level == 4)
    expected = ((rounded(x, min(block, 32)) if level == 4 else x) @ weights.T).astype(dtype)
    tolerance = 1e-3 if dtype == np.float16 else 1e-5
    for target in TARGETS:
        succeed(tmp_path, "compile", "model", "--target", target, "-o", "open.dvm")
        for rows in (1, 2, 5, 11):
            assert_close(run_file(tmp_path, "open.dvm", {"x": x[:rows]})[0], expected[:rows], tolerance)
    for options in (["vulkan"], ["vm"], ["vm", "--schedule", "cpu-x86_64-v4+avx512vnni"]):
        assert_close(run_file(tmp_path, "model", {"x": x[1:4]}, "--target", *options)[0], expected[1:4], tolerance)


def step(steps: int, held: int, total: int, heads: int) -> Arrays:
    shapes = {"x": (1, steps, (heads + 4) * 48), "keys": (1, 2, held, 48), "values": (1, 2, held, 48)}
    inputs = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    return inputs | {"last": np.array([total - 1], np.int32), "mask": np.ones(total, np.int64)}


def decoder(heads: int) -> bytes:
    angles = random.normal(size=(1200, 24)).astype(np.float32)
    inputs = "x _ _ keys values last total cos sin"
    nodes = [
        node("Size", "mask", "length"),
        node("Cast", "length", "total", to=6),
        node("com.microsoft.GroupQueryAttention", inputs, "y k v", num_heads=heads, kv_num_heads=2, do_rotary=1),
    ]
    cache = [1, 2, None, 48]
    dims = {"x": [1, None, (heads + 4) * 48], "keys": cache, "values": cache, "mask": [None]}
    return model(nodes, step(1, 0, 1, heads), {"cos": np.cos(angles), "sin": np.sin(angles)}, dims=dims)


@pytest.mark.parametrize("heads", [2, 6, 14])
@pytest.mark.parametrize("target", ["cpu", "wasm", "vulkan"])
def test_a_cache_grows_or_is_updated_where_it_lies(tmp_path: Path, heads: int, target: str) -> None:
    file = decoder(heads)
    (tmp_path / "model").write_bytes(file)
    succeed(tmp_path, "compile", "model", "--target", target, "-o", "open.dvm")
    for steps, held, total in [(9, 0, 9), (1, 9, 10), (2, 35, 37), (1, 40, 19), (5, 40, 40), (1, 1150, 1111)]:
        inputs = step(steps, held, total, heads)
        expected = in_place(file, inputs, {"k": "keys", "v": "values"}) if total <= held else onnx_runtime(file, inputs)
        for got, want in zip(run_file(tmp_path, "open.dvm", inputs), expected, strict=True):
            assert_close(got, want)


def test_a_context_past_the_table_of_positions_is_refused(tmp_path: Path) -> None:
    (tmp_path / "model").write_bytes(decoder(2))
    np.savez(tmp_path / "in.npz", **step(1, 1200, 1201, 2))
    succeed(tmp_path, "compile", "model", "-o", "open.dvm")
    done = command(tmp_path, "run", "open.dvm", "--input", "in.npz")
    assert done.returncode == 1
    assert "the context is longer than the table of positions" in done.stderr
