"""Fourier transforms beside NumPy's, at lengths that take each kind of pass."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import run_file
from test_solvers import C64, C128, F32, normal, run


def assert_near(got, want):
    assert got.shape == want.shape
    assert np.abs(got - want).max() <= 8 * np.finfo(got.dtype).eps * np.abs(want).max()


@pytest.mark.parametrize(
    ("dtype", "shape", "target"),
    [
        (C64, (1,), "cpu"),
        (C64, (2, 4, 16), "wasm"),
        (C128, (2048,), "cpu"),
        (C64, (32, 30), "cpu"),
        (C64, (1000, 3), "cpu"),
        (C64, (2 * 251,), "cpu"),
        (C64, (263, 9), "cpu"),
    ],
)
def test_there_and_back(tmp_path, dtype, shape, target):
    x = normal(dtype, *shape)
    forward, inverse = run(tmp_path, lambda x: (jnp.fft.fftn(x), jnp.fft.ifftn(x)), x, target=target)
    assert_near(forward, np.fft.fftn(x.astype(C128)))
    assert_near(inverse, np.fft.ifftn(x.astype(C128)))


@pytest.mark.parametrize("length", [45, 128])
def test_real_signals_in_an_open_batch(tmp_path, length):
    def both(x):
        return jnp.fft.rfft(x), jnp.fft.irfft(x[:, : length // 2 + 1] * (1 + 2j), length), jnp.fft.fft(x.T[:16], axis=0)

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"batch, {length}"), F32)
    (tmp_path / "model.mlir").write_text(jax.export.export(jax.jit(both))(shape).mlir_module())
    x = normal(F32, 3, length)
    for got, want in zip(run_file(tmp_path, "model.mlir", {"x": x}), both(x), strict=True):
        assert_near(got, want)
