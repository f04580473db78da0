"""An `If` on data, whose branches do not fit its inputs alike."""

import numpy as np
import pytest
from support import assert_close, command, graph, model, node, onnx_runtime, refusal, run_file

X = np.arange(6, dtype=np.float32).reshape(2, 3)
CONSTANTS = {"seven": np.int64([7]), "one": np.int64([1])}
FITS, MISFITS = graph({}, [node("Neg", "x", "n")], "n"), graph({}, [node("Reshape", "x seven", "r")], "r")


def choice(then, otherwise):
    return node("If", "c", then_branch=then, else_branch=otherwise)


@pytest.mark.parametrize("target", ["cpu", "interp"])
@pytest.mark.parametrize("good", [True, False])
def test_a_branch_that_does_not_fit_fails_only_if_it_is_taken(tmp_path, target, good):
    branch = choice(FITS, MISFITS) if good else choice(MISFITS, FITS)
    inputs = {"x": X, "c": np.array(good)}
    file = model([branch], inputs, CONSTANTS)
    (tmp_path / "model").write_bytes(file)
    assert_close(run_file(tmp_path, "model", inputs, "--target", target)[0], onnx_runtime(file, inputs)[0])
    np.savez(tmp_path / "in.npz", x=X, c=np.array(not good))
    done = command(tmp_path, "run", "model", "--input", "in.npz", "--target", target)
    assert done.returncode == 1
    assert "which does not fit: the Reshape node that makes `r`" in done.stderr
    assert "must not exceed" not in done.stderr


@pytest.mark.parametrize("target", ["cpu", "interp"])
@pytest.mark.parametrize("taken", [True, False])
def test_a_branch_may_give_an_empty_constant_beside_a_fixed_shape(tmp_path, target, taken):
    """A merged decoder gives one in place of a cache that has not changed."""
    inputs = {"x": X[None], "c": np.array(taken)}
    nothing = graph({}, [node("Identity", "nothing", "e")], "e")
    file = model([choice(nothing, FITS)], inputs, {"nothing": np.zeros((0, 1, 3), np.float32)})
    (tmp_path / "model").write_bytes(file)
    assert_close(run_file(tmp_path, "model", inputs, "--target", target)[0], onnx_runtime(file, inputs)[0])


def test_a_branch_that_fits_with_another_rank_is_kept(tmp_path):
    thin, same = graph({}, [node("Squeeze", "x one", "t")], "t"), graph({}, [node("Identity", "x", "i")], "i")
    nodes = [node("Shape", "x", "s", start=1), node("Equal", "s one", "e")]
    nodes += [node("If", "e", "q", then_branch=thin, else_branch=same), node("Transpose", "q", "p", perm=[0, 1])]
    inputs = {"x": X, "c": np.array(True)}
    file = model([choice(graph({}, nodes, "p"), FITS)], inputs, CONSTANTS, dims={"x": [2, None]})
    (tmp_path / "model").write_bytes(file)
    assert command(tmp_path, "compile", "model", "-o", "model.dvm").returncode == 0
    assert_close(run_file(tmp_path, "model.dvm", inputs)[0], X)


@pytest.mark.parametrize(
    ("nodes", "other", "message"),
    [
        ([node("Reshape", "x seven", "z")], MISFITS, "cannot be reshaped"),
        ([node("Relu", "x", "z", leak=1)], FITS, "`leak` is not supported"),
        ([node("Neg", "ghost", "z")], FITS, "`ghost` has no value"),
        ([node("IsNaN", "x", "z")], FITS, "a type or a rank cannot depend on data"),
    ],
)
def test_other_errors_are_refusals(tmp_path, nodes, other, message):
    file = model([choice(graph({}, nodes, "z"), other)], {"x": X, "c": np.array(True)}, CONSTANTS)
    assert message in refusal(tmp_path, file)
