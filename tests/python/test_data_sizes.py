"""Sizes that depend on data. One module serves all the calls of a test, on every kind of target."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import command, compare, graph, model, node, refusal

TARGETS = ("cpu", "wasm", "vm", "interp", "vulkan")
FLOAT = TensorProto.FLOAT
TURN = {
    "i": helper.make_tensor_type_proto(TensorProto.INT64, []),
    "going": helper.make_tensor_type_proto(TensorProto.BOOL, []),
}
SEQUENCE = helper.make_sequence_type_proto(helper.make_tensor_type_proto(FLOAT, None))
CONSTANTS = {
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "half": np.float32(0.5),
    "limit": np.float32(100),
    "yes": np.array(True),
}


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def few_values(*shape):
    return np.round(floats(*shape))


def check(folder, nodes, calls, outputs=None):
    compare(folder, nodes, calls, CONSTANTS, TARGETS, outputs)


def test_non_zero(tmp_path):
    calls = [few_values(3, 5, 2), few_values(40, 7, 2), np.zeros((2, 2, 2), np.float32), few_values(0, 3, 2)]
    check(tmp_path, [node("NonZero", "x")], [{"x": x} for x in calls])


def test_work_before_and_after_a_count_shares_the_arena(tmp_path):
    nodes = [node("Exp", "x", "e"), node("Softmax", "e", "s"), node("Greater", "x half", "big")]
    nodes += [node("NonZero", "big", "n"), node("Transpose", "n", "at"), node("GatherND", "s at", "g")]
    nodes += [node("CumSum", "g zero", "c"), node("Greater", "c half", "later"), node("Compress", "c later", "kept")]
    nodes += [node("ScatterND", "e at c", "back"), node("Flatten", "s", "flat", axis=0)]
    nodes += [node("Unsqueeze", "kept zero", "row"), node("Concat", "flat row", "both", axis=1)]
    check(tmp_path, nodes, [{"x": floats(n, 9) - drop} for n, drop in [(4, 0), (700, 0), (3, 9)]], ["both", "back"])


@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}])
def test_compress(tmp_path, axis):
    calls = [{"x": floats(n, 4), "c": floats(m, seed=m) > 0} for n, m in [(5, 4), (9, 3), (6, 0)]]
    check(tmp_path, [node("Compress", "x c", **axis)], calls)


@pytest.mark.parametrize("attributes", [{}, {"sorted": 0}, {"axis": 0}, {"axis": 1, "sorted": 0}])
def test_unique(tmp_path, attributes):
    calls = [{"x": few_values(*shape) + 0.0} for shape in [(30, 2), (2, 25), (1, 1)]]
    check(tmp_path, [node("Unique", "x", "y first inverse counts", **attributes)], calls)


@pytest.mark.parametrize(("inputs", "centred"), [("most overlap", 0), ("most overlap least", 0), ("most overlap", 1)])
def test_suppression(tmp_path, inputs, centred):
    def call(pictures, classes, count, most, overlap, least):
        numbers = {"most": np.int64([most]), "overlap": np.float32([overlap]), "least": np.float32([least])}
        boxes = {"boxes": np.abs(floats(pictures, count, 4)), "scores": np.round(floats(pictures, classes, count), 1)}
        return boxes | {name: numbers[name] for name in inputs.split()}

    calls = [call(2, 3, 50, 4, 0.3, 0), call(1, 2, 1500, 2**63 - 1, 0.1, 1.5), call(1, 1, 5, 0, 0.5, 0)]
    calls += [call(1, 1, 7, 3, 0, 9)]
    check(tmp_path, [node("NonMaxSuppression", f"boxes scores {inputs}", center_point_box=centred)], calls)


@pytest.mark.parametrize(
    ("op", "attributes", "arguments"),
    [
        ("TopK", {"outputs": "y at"}, [[[1]], [[5]], [[0]]]),
        ("Reshape", {}, [[[3, 4, 5]], [[-1, 2, 3]], [[0, -1, 1]]]),
        ("Expand", {}, [[[2, 1, 1]], [[0, 10, 1]]]),
        ("Tile", {}, [[[2, 1]], [[1, 3]], [[0, 1]]]),
        ("Pad", {}, [[[1, 2, 3, 0]], [[-2, 0, 1, -3]]]),
        ("Pad", {"mode": "reflect"}, [[[1, 2, 3, 0]], [[0, 4, 0, 1]]]),
        ("Split", {"outputs": "a b"}, [[[3, 7]], [[10, 0]]]),
        ("Slice", {}, [[[1, -4], [5, 2**63 - 1]], [[7, 0], [3, -1]], [[-99, 2], [99, 3]]]),
        ("Slice", {}, [[[8], [-(2**63)], [0], [-3]], [[1], [9], [-1], [2]], [[99], [0], [1], [-1]]]),
    ],
)
def test_sizes_that_arrive_as_inputs(tmp_path, op, attributes, arguments):
    calls = [{"x": floats(10, 6)} | {f"a{n}": np.int64(x) for n, x in enumerate(given)} for given in arguments]
    check(tmp_path, [node(op, " ".join(calls[0]), **attributes)], calls)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_range(tmp_path, dtype):
    calls = [dict(zip("abc", map(np.array, dtype(x)), strict=True)) for x in [(2, 11, 3), (5, -4, -2), (3, 1, 1)]]
    check(tmp_path, [node("Range", "a b c")], calls)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_by_scales_from_data(tmp_path, mode):
    nodes = [node("Constant", "", "same", value_floats=[1.0, 1.0]), node("Concat", "same by", "scales", axis=0)]
    nodes += [node("Resize", "x _ scales", mode=mode)]
    check(
        tmp_path, nodes, [{"x": floats(1, 2, n, 7), "by": np.float32(by)} for n, by in [(5, [2, 1.7]), (9, [0.6, 3])]]
    )


def test_branches_that_differ_in_shape(tmp_path):
    then = graph({}, [node("Concat", "x x", "twice", axis=0), node("Neg", "x", "n")], "twice n")
    otherwise = [node("Greater", "x half", "big"), node("Compress", "x big", "kept"), node("Abs", "x", "a")]
    nodes = [node("If", "c", "p q", then_branch=then, else_branch=graph({}, otherwise, "kept a"))]
    nodes += [node("Exp", "p", "y"), node("ReduceSum", "q", "z")]
    calls = [{"x": floats(n), "c": np.array(c)} for n in (9, 40) for c in (True, False)]
    check(tmp_path, nodes, calls, ["y", "z"])


def test_a_rank_cannot_depend_on_data(tmp_path):
    then, otherwise = graph({}, [node("Neg", "x", "n")], "n"), graph({}, [node("Flatten", "x", "f")], "f")
    file = model([node("If", "c", then_branch=then, else_branch=otherwise)], {"x": floats(3), "c": np.array(True)})
    assert "the If node that makes `y`" in refusal(tmp_path, file)
    assert "a rank cannot depend on data" in refusal(tmp_path, file)


def loop(inputs, outputs, state, nodes, results):
    return node("Loop", inputs, outputs, body=graph(TURN | state, nodes, results))


def test_a_loop_stacks_until_its_data_stops_it(tmp_path):
    body = [node("Add", "s x", "next"), node("ReduceMax", "next", "most", keepdims=0), node("Less", "most limit", "on")]
    nodes = [loop("_ yes x", "last all", {"s": FLOAT}, [*body, node("Neg", "next", "slice")], "on next slice")]
    check(tmp_path, nodes, [{"x": np.full(n, step, np.float32)} for n, step in [(3, 70), (2, 0.7), (5, 6)]])


def test_a_loop_grows_its_state_and_stacks(tmp_path):
    body = [node("ReduceSum", "s", "sum"), node("Sin", "sum", "new"), node("Concat", "s new x", "next", axis=0)]
    body += [node("Identity", "going", "on"), node("ReduceMean", "s", "mean", keepdims=0), node("Add", "t mean", "u")]
    nodes = [loop("n yes x half", "last total all", {"s": FLOAT, "t": FLOAT}, body, "on next u new")]
    check(tmp_path, nodes, [{"x": floats(m), "n": np.array(n)} for m, n in [(3, 1), (2, 40), (70, 5)]])


def test_a_loop_shrinks_its_state_by_data(tmp_path):
    body = [node("ReduceMean", "s", "mean"), node("Greater", "s mean", "above"), node("Compress", "s above", "next")]
    body += [node("Shape", "next", "left"), node("Greater", "left one", "on")]
    check(tmp_path, [loop("_ yes x", "y", {"s": FLOAT}, body, "on next")], [{"x": floats(n)} for n in (2, 300)])


def test_repeats_by_data_as_pytorch_exports_them(tmp_path):
    body = [node("SequenceAt", "rows i", "row"), node("Gather", "times i", "n"), node("Unsqueeze", "n zero", "count")]
    body += [node("Concat", "count one", "shape", axis=0), node("Expand", "row shape", "copies")]
    body += [node("SequenceInsert", "list copies", "longer"), node("Identity", "going", "on")]
    nodes = [node("Shape", "times", "length"), node("Expand", "one length", "ones"), node("Size", "times", "turns")]
    nodes += [node("SplitToSequence", "x ones", "rows"), node("SequenceEmpty", "", "empty")]
    nodes += [loop("turns yes empty", "all", {"list": SEQUENCE}, body, "on longer")]
    nodes += [node("ConcatFromSequence", "all", "y", axis=0), node("SequenceAt", "all one", "second")]
    calls = [{"x": floats(len(times), 3), "times": np.int64(times)} for times in ([2, 0, 5], [1, 4, 2] * 7)]
    check(tmp_path, nodes, calls, ["y", "second"])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("extent", "message"), [(-2, "an extent is negative"), (2**40, "too ")])
def test_a_size_that_cannot_be_is_an_error(tmp_path, target, extent, message):
    inputs = {"shape": np.int64([extent, 1000])}
    (tmp_path / "model").write_bytes(model([node("ConstantOfShape", "shape")], inputs))
    np.savez(tmp_path / "in.npz", **inputs)
    done = command(tmp_path, "run", "model", "--input", "in.npz", "--target", target)
    assert done.returncode == 1
    assert message in done.stderr


def test_a_widened_integer_compares_with_a_constant(tmp_path):
    nodes = [node("Cast", "x", "wide", to=TensorProto.INT64), node("Greater", "wide one")]
    check(tmp_path, nodes, [{"x": np.int32([-1, 0, 1, 2])}])
