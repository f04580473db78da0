"""JAX's linear algebra, as it is written for a CPU and for a TPU. Each factorization is held to its residual."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import linalg
from numpy.testing import assert_allclose, assert_array_equal
from support import command, run_file

F32, F64, C64, C128 = np.float32, np.float64, np.complex64, np.complex128


def run(folder, function, *inputs, platform="cpu", target="cpu"):
    with jax.enable_x64():
        text = jax.jit(function).trace(*inputs).lower(lowering_platforms=(platform,)).as_text()
    (folder / "model.mlir").write_text(text)
    return run_file(folder, "model.mlir", {f"arg{n}": x for n, x in enumerate(inputs)}, "--target", target)


def adjoint(x):
    return x.conj().mT


def normal(dtype, *shape):
    re, im = np.random.default_rng(shape).standard_normal((2, *shape))
    return (re + 1j * im if np.dtype(dtype).kind == "c" else re).astype(dtype)


def matrices(dtype, rows, columns):
    """Eight, so that small ones fill a vector: plain, ill-conditioned, of low rank, and at both ends of the range."""
    plain, info = normal(dtype, rows, columns), np.finfo(dtype)
    u, values, v = np.linalg.svd(plain, full_matrices=False)
    ill, low = (u * np.geomspace(1, 10 * info.eps, len(values))) @ v, u[:, :2] @ v[:2]
    extremes = [plain * info.max**0.8, plain * info.tiny**0.7]
    return np.stack([plain, ill, low, 0 * plain + 1, 0 * plain, np.eye(rows, columns), *extremes]).astype(dtype)


def assert_product(factors, want, scale=None):
    """The product of the factors errs by a few roundings for each row, beside the norm."""
    got = factors[0].astype(C128)
    for factor in factors[1:]:
        got = got @ factor
    scale = np.linalg.svdvals(want.astype(C128)).max(-1, initial=0) if scale is None else scale
    error = np.abs(got - want).max((-2, -1), initial=0)
    bound = (max(want.shape[-2:]) + 8) * np.finfo(factors[0].dtype).eps * scale
    assert (error <= bound).all(), (error, bound)


def assert_orthonormal(q):
    assert_product([adjoint(q), q], np.eye(q.shape[-1]))


SHAPES = [(F32, 7, 7, "cpu"), (C64, 9, 5, "tpu"), (C128, 3, 6, "cpu"), (F32, 70, 41, "cpu"), (F64, 36, 50, "cpu")]
SHAPES += [(F32, 1, 1, "cpu"), (F32, 0, 3, "cpu"), (F32, 3, 0, "tpu")]
SIDES = [(F32, 7, "cpu"), (C64, 6, "tpu"), (C128, 37, "cpu"), (F32, 70, "cpu"), (F64, 1, "cpu"), (F32, 0, "cpu")]


@pytest.mark.parametrize(("dtype", "rows", "columns", "platform"), SHAPES)
def test_lu(tmp_path, dtype, rows, columns, platform):
    a, side = matrices(dtype, rows, columns), min(rows, columns)
    both, pivots, order = run(tmp_path, linalg.lu, a, platform=platform)
    lower = np.tril(both, -1)[..., :side] + np.eye(rows, side, dtype=dtype)
    assert_product([lower, np.triu(both)[:, :side]], np.take_along_axis(a, order[..., None], 1))
    with jax.enable_x64():
        assert_array_equal(pivots[0], linalg.lu(a[0])[1])


@pytest.mark.parametrize(("dtype", "rows", "columns", "platform"), [*SHAPES, (F32, 150, 140, "cpu")])
def test_qr(tmp_path, dtype, rows, columns, platform):
    a = matrices(dtype, rows, columns)
    q, r = run(tmp_path, lambda a: linalg.qr(a, full_matrices=dtype != C64), a, platform=platform)
    assert_product([q, r], a)
    assert_orthonormal(q)
    assert_allclose(r[0][:columns], np.linalg.qr(a[0]).R, atol=1e-3)


def test_qr_with_pivots_shows_the_rank(tmp_path):
    a = matrices(C64, 9, 6)
    q, r, order = run(tmp_path, lambda a: linalg.qr(a, pivoting=True), a)
    assert_product([q, r], np.take_along_axis(a, order[:, None], 2))
    assert (np.abs(r[2].diagonal()) > 1e-5).tolist() == [True] * 2 + [False] * 4


@pytest.mark.parametrize(("dtype", "side", "platform"), SIDES)
def test_cholesky(tmp_path, dtype, side, platform):
    u = np.linalg.qr(normal(dtype, side, side).astype(np.result_type(dtype, F64))).Q
    spectra = [np.geomspace(1, least, side) for least in (0.5, 1e3 * np.finfo(dtype).eps)]
    a = np.stack([(u * values) @ adjoint(u) for values in spectra] * 4).astype(dtype)
    (factor,) = run(tmp_path, jnp.linalg.cholesky, a, platform=platform)
    assert_product([factor, adjoint(factor)], a)
    assert_array_equal(factor, np.tril(factor))


def test_a_large_cholesky_factor(tmp_path):
    a = normal(F32, 400, 400) @ normal(F32, 400, 400).T + np.eye(400, dtype=F32)
    (factor,) = run(tmp_path, jnp.linalg.cholesky, a)
    assert_product([factor, factor.T], a)


@pytest.mark.parametrize(("dtype", "side", "platform"), SIDES[:3] + SIDES[-1:])
def test_triangular_solves(tmp_path, dtype, side, platform):
    # A random triangle is ill-conditioned, and what lies in the other must not matter.
    a, b = normal(dtype, 2, side, side), normal(dtype, 2, side, 3)

    def solves(a, b):
        return [
            linalg.triangular_solve(a, b, left_side=True, lower=True),
            linalg.triangular_solve(a, b, left_side=True, transpose_a=True, conjugate_a=True),
            linalg.triangular_solve(a, b.mT, lower=True, unit_diagonal=True),
        ]

    x, y, z = run(tmp_path, solves, a, b, platform=platform)
    unit = np.tril(a, -1) + np.eye(side, dtype=dtype)
    for matrix, solution in [(np.tril(a), x), (adjoint(np.triu(a)), y), (unit.mT, z.mT)]:
        assert_product([matrix, solution], b, scale=np.abs(solution).max((1, 2), initial=0))


def test_a_tridiagonal_system_is_pivoted(tmp_path):
    (below, middle, above), b = normal(F32, 3, 2, 20), normal(F32, 2, 20, 2)
    below[:, 0] = above[:, -1] = middle[:, 0] = 0
    (x,) = run(tmp_path, linalg.tridiagonal_solve, below, middle, above, b)
    a = sum(part[..., None] * np.eye(20, k=k, dtype=F32) for k, part in enumerate([below, middle, above], -1))
    assert_product([a, x], b, scale=np.abs(x).max((1, 2)))


@pytest.mark.parametrize(("dtype", "side", "platform"), SIDES)
def test_eigenvalues(tmp_path, dtype, side, platform):
    a = matrices(dtype, side, side)
    vectors, values = run(tmp_path, lambda a: linalg.eigh(a, symmetrize_input=False), a, platform=platform)
    whole = np.tril(a, -1) + adjoint(np.tril(a, -1)) + a.real * np.eye(side)
    assert_product([vectors * values[:, None], adjoint(vectors)], whole)
    assert_orthonormal(vectors)
    assert_array_equal(values, np.sort(values))


@pytest.mark.parametrize(("dtype", "rows", "columns"), [shape[:3] for shape in SHAPES])
def test_singular_values(tmp_path, dtype, rows, columns):
    a, side = matrices(dtype, rows, columns), min(rows, columns)
    u, values, v = run(tmp_path, lambda a: jnp.linalg.svd(a, full_matrices=dtype != F64), a)
    assert_product([u[..., :side] * values[:, None], v[:, :side]], a)
    assert_orthonormal(u)
    assert_orthonormal(adjoint(v))
    assert_array_equal(values, np.sort(np.abs(values))[:, ::-1])


@pytest.mark.parametrize("target", ["cpu", "wasm", "interp"])
def test_singular_indefinite_and_undefined_matrices_give_what_jax_gives(tmp_path, target):
    def all_of(a):
        with_nan = a.at[0, 1, 0].set(jnp.nan)
        spectra = jnp.linalg.eigvalsh(with_nan), jnp.linalg.svdvals(with_nan)
        return jnp.linalg.cholesky(a), jnp.linalg.inv(a), *jnp.linalg.slogdet(a), *spectra

    a = np.array([[[1, 2], [2, 4]], [[1, 2], [2, 1]], [[0, 0], [0, 0]], [[2, 1], [1, 2]]], F32)
    for got, want in zip(run(tmp_path, all_of, a, target=target), all_of(jnp.asarray(a)), strict=True):
        assert_allclose(got, want, atol=1e-5)


def test_the_batch_and_the_side_may_stay_open(tmp_path):
    def all_of(a):
        return jnp.linalg.inv(a), jnp.linalg.cholesky(a @ a.mT), jnp.linalg.eigvalsh(a), jnp.linalg.qr(a).R

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, n, n"), F32)
    (tmp_path / "model.mlir").write_text(jax.export.export(jax.jit(all_of))(shape).mlir_module())
    for a in [normal(F32, 3, 5, 5), normal(F32, 1, 2, 2)]:
        for got, want in zip(run_file(tmp_path, "model.mlir", {"a": a}), all_of(a), strict=True):
            assert_allclose(got, want, rtol=1e-3, atol=1e-4)


def test_approximate_top_k_is_exact(tmp_path):
    def best(x):
        return *jax.lax.approx_max_k(x, 4), *jax.lax.approx_min_k(x, 2, reduction_dimension=0)

    x = normal(F32, 5, 300)
    for got, want in zip(run(tmp_path, best, x), best(x), strict=True):
        assert_array_equal(got, want)


def test_a_callback_is_an_error_only_when_it_is_reached(tmp_path):
    def guarded(x):
        jax.debug.print("{}", x)
        return jax.lax.cond(x[0] < 0, lambda: jax.pure_callback(np.abs, x, x), lambda: 2 * x)

    assert_array_equal(run(tmp_path, guarded, np.ones(2, F32))[0], [2, 2])
    done = command(tmp_path, "run", "model.mlir", "--input", "2xf32=-1,1")
    assert done.returncode == 1 and "reaches a callback to Python" in done.stderr and "were left out" in done.stderr
