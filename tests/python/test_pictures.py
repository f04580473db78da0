"""Windows over pictures that are larger than any cache, beside JAX."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

import davit

RANDOM = np.random.default_rng(0)
PICTURE = RANDOM.integers(-9, 9, (1536, 1100)).astype(np.float32)


def edges(x, **padding):
    p = jnp.pad(x, 1, **padding)
    return p[2:, 1:-1] + 2 * p[:-2, 1:-1] + 3 * p[1:-1, 2:] - p[1:-1, :-2] - x


def convolve(x, filters):
    axes, groups = ("NHWC", "HWIO", "NHWC"), x.shape[3] // filters.shape[2]
    return lax.conv_general_dilated(x, filters, (1, 1), "SAME", dimension_numbers=axes, feature_group_count=groups)


@pytest.mark.parametrize("donated", [(), 0])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: edges(abs(x), constant_values=7),
        lambda x: edges(x, constant_values=7),
        lambda x: edges(x[3:-2, 1:], constant_values=-1),
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (5, 2), (2, 3), ((4, 1), (0, 3)), window_dilation=(1, 2)),
        lambda x: lax.reduce_window(x.reshape(4, 384, 100, 11), 0.0, lax.add, (1, 3, 3, 1), (1, 1, 1, 1), "SAME"),
        lambda x: edges(x, constant_values=((1, 2), (3, 4))),
        lambda x: edges(-x, mode="reflect"),
        lambda x: edges(x * x, mode="wrap"),
        lambda x: edges(edges(x)),
        lambda x: lax.fori_loop(0, 3, lambda _, y: edges(y), x),
        lambda x: lax.reduce_window(jnp.pad(x + 1, ((5, 0), (0, 2))), -np.inf, lax.max, (6, 3), (1, 1), "VALID"),
    ],
)
def test_a_window_sees_each_border_and_no_seam(function, donated):
    assert_array_equal(davit.jit(function, donate_argnums=donated)(jnp.array(PICTURE)), function(PICTURE))


@pytest.mark.parametrize("shape", [(56, 56), (37, 42)])
def test_winograd_errs_by_about_twice_a_direct_sum(shape):
    x, filters = RANDOM.standard_normal((1, *shape, 64), np.float32), RANDOM.standard_normal((3, 3, 64, 64), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1))
    exact = np.einsum("hwcij,ijco->hwo", windows.astype(float), filters.astype(float), optimize=True)
    error = np.asarray(davit.jit(lambda x: convolve(x, filters))(x)[0], float) - exact
    assert error.std() < 1e-6 * exact.std() and abs(error).max() < 1e-5 * exact.std()


@pytest.mark.parametrize(("groups", "channels", "side"), [(32, 4, 90), (13, 8, 29), (3, 4, 6)])
def test_narrow_groups_that_share_a_vector_stay_apart(groups, channels, side):
    x = RANDOM.integers(-9, 9, (1, side, side, groups * channels)).astype(np.float32)
    filters = RANDOM.integers(1, 9, (3, 3, channels, groups * channels)).astype(np.float32)
    x[0, 2, 3, channels + 1] = np.inf
    result = davit.jit(lambda x: convolve(x, filters))(x)
    assert_array_equal(result, convolve(x, filters))
    assert np.isinf(result).sum() == 9 * channels
