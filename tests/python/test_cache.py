"""The cache of compiled code. An entry that is used keeps its inode, and one that is made again gets another."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import assert_close, model, node, python

import davit

X = np.ones((2, 512), np.float32)
W = np.random.default_rng(0).standard_normal((512, 512), np.float32)


def layer(weights=W, bias=1):
    nodes = [node("MatMul", "x w", "product"), node("Add", "product bias")]
    return model(nodes, {"x": X}, {"w": weights, "bias": np.float32(bias)}, dims={"x": ["rows", 512]})


def entries(cache):
    return {entry.name: entry.inode() for entry in os.scandir(cache)}


def test_code_is_found_by_content_and_holds_no_weights(cache, tmp_path, monkeypatch):
    davit.compile(layer())
    before = entries(cache)
    assert 0 < sum(entry.stat().st_size for entry in cache.iterdir()) < W.nbytes / 10
    (tmp_path / "elsewhere.onnx").write_bytes(layer())
    # Linking needs this folder, so only the cache can give the code.
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    assert_close(davit.compile(tmp_path / "elsewhere.onnx", threads=1)(X)[0], X @ W + 1)
    assert entries(cache) == before
    with pytest.raises(davit.InvalidError, match="temporary folder"):
        davit.compile(layer(bias=2))


def test_other_content_options_and_targets_get_other_code(cache):
    davit.compile(layer())
    for options in [{"dims": {"rows": 2}}, {"target": "wasm-simd"}, {"check_indices": True}]:
        before = entries(cache)
        assert_close(davit.compile(layer(), **options)(X)[0], X @ W + 1)
        assert len(entries(cache)) == len(before) + 1
    assert_close(davit.compile(layer(bias=50))(X)[0], X @ W + 50)


def test_code_that_rounds_to_bf16_is_kept_apart():
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    x, w = (factor.astype(ml_dtypes.bfloat16).astype(np.float32) if has_bf16 else factor for factor in (X, W))
    for _ in range(2):
        assert_close(davit.compile(layer(), bf16_products=True)(X)[0], x @ w + 1)
        assert_close(davit.compile(layer())(X)[0], X @ W + 1)


def test_external_data_is_part_of_the_content(tmp_path):
    for bias in [1, 50]:
        (tmp_path / "data").unlink(missing_ok=True)
        external = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
        onnx.save(onnx.load_from_string(layer(bias=bias)), tmp_path / "model.onnx", **external)
        assert_close(davit.compile(tmp_path / "model.onnx")(X)[0], X @ W + bias)


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-20] + bytes([x[-20] ^ 1]) + x[-19:]])
def test_damage_is_repaired(cache, damage):
    davit.compile(layer())
    whole = {path: path.read_bytes() for path in cache.iterdir()}
    for path, content in whole.items():
        path.write_bytes(damage(content))
    assert_close(davit.compile(layer())(X)[0], X @ W + 1)
    assert {path: path.read_bytes() for path in cache.iterdir()} == whole


def test_the_limit_removes_the_oldest_entries_and_nothing_else(cache, monkeypatch):
    davit.compile(layer(bias=2))
    used, size = entries(cache), sum(path.stat().st_size for path in cache.iterdir())
    (cache / "notes.txt").write_bytes(bytes(4 * size))
    monkeypatch.setenv("DAVIT_CACHE_LIMIT_MB", str(2.5 * size / 1e6))
    for bias in [3, 4, 5]:
        davit.compile(layer(bias=bias))
        davit.compile(layer(bias=2))
    assert used.items() <= entries(cache).items() and (cache / "notes.txt").exists()
    assert 1.5 * size < sum(path.stat().st_size for path in cache.glob("*.davit-cache")) <= 2.5 * size


def test_compiling_needs_no_cache(cache, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.chdir(cache)
    for folder in ["", str(tmp_path / "file" / "cache")]:
        monkeypatch.setenv("DAVIT_CACHE", folder)
        assert_close(davit.compile(layer())(X)[0], X @ W + 1)
    assert not entries(cache)


def test_processes_share_it(cache, tmp_path):
    (tmp_path / "model.onnx").write_bytes(layer(np.ones_like(W)))
    script = f"import davit; print(davit.compile({str(tmp_path / 'model.onnx')!r})([[1] * 512])[0].max())"
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(python, [script] * 6)) == {"513.0\n"}
    assert len(entries(cache)) == 2
