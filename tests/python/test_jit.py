"""`davit.jit`, beside `jax.jit`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import davit

X = np.random.default_rng(0).standard_normal((5, 16), np.float32)


def assert_same(got, want):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert isinstance(x, jax.Array) and (x.shape, x.dtype) == (y.shape, y.dtype)
        assert_allclose(np.asarray(x, float), np.asarray(y, float), rtol=1e-4, atol=1e-5)


def test_pytrees_go_in_and_out():
    def loss(params, x, unused=None, *, scale):
        return jnp.sum(jnp.tanh(x @ params["w"] + params["b"][0]) * X[0, :5]) * scale, {
            "x": x.astype(jnp.bfloat16),
            "none": None,
        }

    function, params = jax.value_and_grad(loss, has_aux=True), {"w": jnp.asarray(X.T), "b": [np.float64(0.5)]}
    assert_same(
        davit.jit(function)(params, X, jnp.ones(2), scale=2), jax.jit(function)(params, X, jnp.ones(2), scale=2)
    )


def test_it_is_traced_once_for_each_kind_of_call():
    traced = []

    def power(x, n, negate=False):
        traced.append(n)
        return (-x if negate else x) ** n

    fast = davit.jit(power, static_argnames=["n", "negate"])
    for x, n in [(X, 2), (2 * X, 2), (X, 3), (X[0], 3), (X, 2)]:
        assert_same(fast(x, n), jnp.asarray(x) ** n)
    assert_same(fast(X, n=3, negate=True), -(jnp.asarray(X) ** 3))
    assert traced == [2, 3, 3, 3]


def test_keys_and_solvers():
    def draw(key):
        key, own = jax.random.split(key)
        x = jax.random.normal(own, (4, 4))
        return key, jnp.linalg.cholesky(x @ x.T + jnp.eye(4))

    (key, got), (want_key, want) = (jit(draw)(jax.random.key(1)) for jit in (davit.jit, jax.jit))
    assert key == want_key
    assert_same(got, want)


def test_a_donated_result_is_updated_in_place():
    write = davit.jit(lambda cache, n, row: cache.at[n].set(row), donate_argnums=0)
    cache, addresses = jnp.zeros_like(X), set()
    for n, row in enumerate(X):
        before, cache = cache, write(cache, n, row)
        assert before.is_deleted()
        addresses.add(cache.unsafe_buffer_pointer())
    assert_array_equal(cache, X)
    assert len(addresses) == 1
    with pytest.raises(RuntimeError, match="deleted"):
        write(before, 0, X[0])


def test_donation_spares_memory_that_others_see():
    double, own = davit.jit(lambda x: 2 * x, donate_argnums=0), X.copy()
    seen = np.asarray(twice := double(own))
    assert_array_equal(double(twice), 4 * X)
    assert_array_equal(seen, 2 * X)
    assert_array_equal(own, X)


def test_what_cannot_be_compiled_is_an_error():
    with pytest.raises(davit.UnsupportedError):
        davit.jit(jnp.linalg.eigvals)(X[:, :5])
    with pytest.raises(davit.InvalidError, match="callback to Python"):
        davit.jit(lambda x: jax.pure_callback(np.sin, x, x))(X)
