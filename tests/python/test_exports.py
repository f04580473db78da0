"""What JAX saves: serialized exports, portable artifacts and plain MLIR bytecode."""

import io
import random

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from jax.extend.mlir import serialize_portable_artifact
from numpy.testing import assert_allclose
from support import command, run_file, succeed

X = np.random.default_rng(0).standard_normal((3, 8), np.float32)


def many_ops(x):
    """Has each kind of attribute that the reader decodes."""
    picture, places = x.reshape(1, 3, 4, 2), jnp.argsort(x)[:, :3]
    forms = ("NHWC", "HWIO", "NCHW")
    convolved = lax.conv_general_dilated(picture, X.reshape(2, 2, 2, 3), (1, 2), [(1, 0)] * 2, (2, 1), None, forms)
    pooled = jax.grad(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (1, 2), (1, 2), "SAME").sum())(x)
    masks = [np.array([1, 0, 0, 0], bool), np.ones(4, bool), np.ones(20, bool), np.arange(200) % 3 == 0]
    return [
        convolved,
        pooled,
        jnp.take_along_axis(x, places, 1),
        jax.vmap(lambda row, at: row.at[at].add(1))(x, places),
        jnp.einsum("bi,bj->bij", x, x) @ x[0],
        jnp.abs(jnp.fft.rfft(x)),
        lax.scan(lambda total, row: (lax.cond(row[0] > 0, jnp.add, jnp.subtract, total, row), total), x[0], x)[1],
        lax.pad(x[::-1, 1:7:2].T, 2.0, [(1, 0, 1), (-1, 2, 0)]),
        lax.dynamic_slice(x, (places[0, 0], 1), (2, 3)),
        jnp.linalg.solve(x[:, :3], x),
        lax.top_k(lax.erf(x) + jnp.arctan(jnp.exp(x)), 2)[0],
        lax.reduce_precision(x, 5, 3),
        (x.astype(ml_dtypes.float8_e4m3fn) * X.astype(ml_dtypes.float8_e4m3fn)).astype(np.float32),
        lax.rng_bit_generator(jnp.arange(4, dtype=np.uint32), (2,))[1] >> 16,
        *(jnp.where(mask, x[0, 0], -1) for mask in masks),
    ]


def bytecode(function, *inputs):
    file = io.BytesIO()
    jax.jit(function).lower(*inputs).compiler_ir().operation.write_bytecode(file)
    return file.getvalue()


def portable(version):
    def save(function, *inputs):
        return serialize_portable_artifact(jax.jit(function).lower(*inputs).as_text(debug_info=True), version)

    return save


def exported(function, *inputs):
    return bytes(jax.export.export(jax.jit(function))(*inputs).serialize())


@pytest.fixture(scope="module")
def wanted():
    return jax.jit(many_ops)(X)


@pytest.mark.parametrize("save", [bytecode, exported, portable("1.1.0")])
def test_each_form_gives_what_jax_gives(tmp_path, save, wanted):
    (tmp_path / "model.bin").write_bytes(save(many_ops, X))
    for got, want in zip(run_file(tmp_path, "model.bin", {"x": X}, "--target", "interp"), wanted, strict=True):
        assert_allclose(got, want, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("version", ["0.9.0", "0.12.0", "0.14.0", "0.15.0"])
def test_the_older_versions_of_the_format(tmp_path, version):
    def layer(x):
        return jax.nn.softmax(x @ X.T)[jnp.array([2, 0])]

    (tmp_path / "model.bin").write_bytes(portable(version)(layer, X))
    assert_allclose(run_file(tmp_path, "model.bin", {"x": X}, "--target", "interp")[0], layer(X), atol=1e-6)


def test_a_symbolic_batch_compiles_from_the_saved_file(tmp_path):
    def layer(params, x):
        return lax.conv(jnp.tanh(x @ params["w"])[:, None], np.ones((1, 1, 2), np.float32), (1,), "SAME").mean(0)

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3"), np.float32)
    (tmp_path / "model.bin").write_bytes(exported(layer, {"w": X}, rows))
    np.savez(tmp_path / "weights.npz", w=X)
    succeed(tmp_path, "compile", "model.bin", "--weights", "weights.npz", "-o", "model.dvm")
    for x in [X.T, X.T[:1]]:
        assert_allclose(run_file(tmp_path, "model.dvm", {"x": x})[0], layer({"w": X}, x), atol=1e-5)


def test_damaged_and_newer_files_are_refused(tmp_path):
    def refusal(file):
        (tmp_path / "model.bin").write_bytes(file)
        done = command(tmp_path, "compile", "model.bin", "--emit", "tensor")
        assert done.returncode in (0, 1) and "bug" not in done.stderr, done.stderr
        return done.stderr

    file = portable("1.1.0")(lambda x: jnp.sort(jnp.tanh(x) + X), X)
    assert "the format version 7, which is newer" in refusal(file[:4] + b"\x0f" + file[5:])
    assert "the op `vhlo.tanh_v9`, which is newer" in refusal(file.replace(b"tanh_v1", b"tanh_v9"))
    assert "is cut short" in refusal(file[:-5])
    assert "is damaged" in refusal(exported(jnp.tanh, X)[:200])
    draw = random.Random(0)
    for at in draw.sample(range(len(file)), 30):
        refusal(file[:at] + draw.randbytes(1) + file[at + 1 :])


def test_errors_and_profiles_cite_the_line_of_python(tmp_path):
    def spectrum(x):
        return jnp.linalg.eigvals(x)

    def layer(x):
        return jnp.tanh(x @ x)

    square, place = X[:, :3], lambda function: f"test_exports.py:{function.__code__.co_firstlineno + 1}"
    for name, save in [
        ("model.mlir", lambda *a: jax.jit(a[0]).lower(a[1]).as_text(debug_info=True).encode()),
        ("model.bin", exported),
    ]:
        (tmp_path / name).write_bytes(save(spectrum, square))
        assert place(spectrum) in command(tmp_path, "compile", name, "--emit", "tensor").stderr
        (tmp_path / name).write_bytes(save(layer, square))
        assert place(layer) in succeed(tmp_path, "bench", name, "--profile")
