"""`davit.jit`, which imports JAX only when it is called."""

import functools
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def jit(
    function: Callable[Arguments, Result],
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Sequence[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Sequence[str] | None = None,
    target: str = "cpu",
    threads: int | None = None,
) -> Callable[Arguments, Result]:
    """As `jax.jit`, with Davit in place of XLA. It takes and gives the same pytrees of JAX's arrays.

    The function is compiled once for each structure, shape and type of its arguments. Arrays that it closes over become
    constants, which are packed once. A donated array is deleted, and if an earlier call gave it, updated in place.
    The result cannot itself be transformed, so apply `jax.grad` and `jax.vmap` first.
    """
    from ._jax import Jitted

    statics = {"static_argnums": static_argnums, "static_argnames": static_argnames}
    donations = {"donate_argnums": donate_argnums, "donate_argnames": donate_argnames}
    jitted = Jitted(function, statics | donations, target, threads)

    # A function, unlike the object, can be a method.
    @functools.wraps(function, updated=())
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result: Result = jitted(args, kwargs)
        return result

    return call
