"""Sequences and optionals inside a graph, and the loops that stack."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import compare, graph, model, node, refusal

I64, FLOAT = np.int64, TensorProto.FLOAT
TENSOR = helper.make_tensor_type_proto(FLOAT, None)
SEQUENCE = helper.make_sequence_type_proto(TENSOR)
CONSTANTS = {"zero": I64(0), "one": I64(1), "two": I64(2), "three": I64(3), "last": I64(-1), "parts": I64([1, 0, 4])}
CONSTANTS |= {"yes": np.array(True)}
TURN = {
    "i": helper.make_tensor_type_proto(TensorProto.INT64, []),
    "going": helper.make_tensor_type_proto(TensorProto.BOOL, []),
}


def calls(*lengths):
    floats = np.random.default_rng(0).normal
    return [
        {"x": np.float32(floats(size=(n, 5))), "k": np.array(n % 3 - 1), "c": np.array(n % 2 == 0)} for n in lengths
    ]


def joined(name="s", **attributes):
    return node("ConcatFromSequence", name, **{"axis": 0} | attributes)


def loop(inputs, nodes, results, outputs="s"):
    """Its body takes the sequence `old` and the tensor `state`."""
    nodes = [node("Identity", "going", "go"), *nodes]
    body = graph(TURN | {"old": SEQUENCE, "state": FLOAT}, nodes, f"go {results}")
    return node("Loop", inputs, outputs, body=body)


def branch(then, otherwise, condition="c"):
    arms = [graph({}, [arm], arm.output[0]) for arm in (then, otherwise)]
    return node("If", condition, "s", then_branch=arms[0], else_branch=arms[1])


ROWS, EMPTY = node("SplitToSequence", "x", "rows", keepdims=0), node("SequenceEmpty", "", "none")
NEG, LENGTH = node("Neg", "x", "n"), node("SequenceLength", "rows", "length")
PAIR, COLUMNS = node("SequenceConstruct", "x n", "pair"), node("SplitToSequence", "x two", "columns", axis=1)
APPEND = [node("Tanh", "state", "next"), node("SequenceInsert", "old next", "new")]
SUM = graph({"a": FLOAT, "b": FLOAT}, [node("Add", "a b", "sum")], "sum")
SUM.output[0].type.CopyFrom(TENSOR)

PROGRAMS = {
    "rows": [ROWS, joined("rows", axis=-1, new_axis=1)],
    "kept axis": [node("SplitToSequence", "x", "s", axis=-1), joined()],
    "single": [node("SplitToSequence", "x one", "s", axis=1), joined(axis=1, new_axis=1)],
    "unbind": [node("SplitToSequence", "x one", "s", axis=1, keepdims=0), node("SequenceAt", "s one")],
    "parts": [node("SplitToSequence", "x parts", "s", axis=1), node("SequenceAt", "s two")],
    "short last part": [COLUMNS, node("SequenceAt", "columns last")],
    "last row": [ROWS, node("SequenceAt", "rows last")],
    "row from data": [ROWS, node("SequenceAt", "rows k")],
    "tensor from data": [NEG, PAIR, node("SequenceAt", "pair k")],
    "length": [ROWS, LENGTH, node("Range", "zero length one")],
    "insert": [NEG, COLUMNS, node("SequenceInsert", "columns n last", "s"), joined(axis=1)],
    "append": [ROWS, node("SequenceAt", "rows zero", "r"), node("SequenceInsert", "rows r", "s"), joined()],
    "erase": [COLUMNS, node("SequenceErase", "columns", "e"), node("SequenceErase", "e zero", "s"), joined()],
    "map rows": [ROWS, node("SequenceMap", "rows x", "s", body=SUM), joined(axis=1)],
    "map lists": [COLUMNS, node("SequenceMap", "columns columns", "s", body=SUM), joined(axis=1)],
    "branch": [NEG, branch(node("SequenceConstruct", "x n", "p"), node("SequenceConstruct", "n x", "q")), joined()],
    "optional": [COLUMNS, node("Optional", "columns", "o"), node("OptionalGetElement", "o", "s"), joined(axis=1)],
    "empty optional": [node("Optional", "", "o", type=TENSOR), node("OptionalHasElement", "o")],
    "full optional": [node("Optional", "x", "o"), node("OptionalHasElement", "o")],
    "appending loop": [ROWS, LENGTH, EMPTY, loop("length yes none x", APPEND, "new next", "s z"), joined(axis=1)],
    "longer sequence": [NEG, PAIR, ROWS, LENGTH, loop("length yes pair x", APPEND, "new next", "s z"), joined()],
    "loop over rows": [
        *(ROWS, LENGTH, EMPTY),
        loop(
            "length yes none x",
            [node("SequenceAt", "rows i", "r"), node("Add", "state r", "next"), node("SequenceInsert", "old r", "new")],
            "new next next",
            "s z all",
        ),
        joined(new_axis=1),
    ],
    "unlike turns": [
        EMPTY,
        loop(
            "three yes none x",
            [node("Concat", "state x", "next", axis=1), node("SequenceInsert", "old next zero", "new")],
            "new next",
            "s z",
        ),
        joined(axis=1),
    ],
}


@pytest.mark.parametrize("lengths", [[3], [2, 3, 7]], ids=["fixed", "open"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_sequences(tmp_path, name, lengths):
    compare(tmp_path, PROGRAMS[name], calls(*lengths), CONSTANTS)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([ROWS], "the output `rows`: sequences"),
        ([ROWS, node("Neg", "rows")], "cannot take a sequence"),
        ([node("SequenceAt", "x zero")], "needs a sequence"),
        ([EMPTY, joined("none")], "the sequence is empty"),
        ([COLUMNS, node("SequenceAt", "columns three")], "has no position 3"),
        ([COLUMNS, node("SequenceAt", "columns k")], "must have one shape"),
        ([COLUMNS, node("SequenceErase", "columns k", "s"), joined()], "depends on data"),
        ([node("SplitToSequence", "x zero", "s"), joined()], "the extent of a part"),
        ([node("SplitToSequence", "x two", "s"), joined()], "the length of the sequence must be known"),
        ([branch(node("SequenceConstruct", "x", "p"), node("SequenceConstruct", "x x", "q")), joined()], "not alike"),
        ([node("Optional", "", "o", type=TENSOR), node("OptionalGetElement", "o")], "the optional is empty"),
    ],
)
def test_refusals(tmp_path, nodes, message):
    assert message in refusal(tmp_path, model(nodes, calls(3)[0], CONSTANTS, dims={"x": [None, 5]}))


STEP = node("Add", "time one", "later")
CONDITIONS = {
    "counter": ("length", [STEP, node("Less", "later length", "go")]),
    "no count": ("_", [STEP, node("LessOrEqual", "later length", "go")]),
    "endless count": ("most", [STEP, node("Mul", "i two", "twice"), node("Greater", "length twice", "go")]),
    "count first": ("three", [STEP, node("GreaterOrEqual", "i length", "done"), node("Not", "done", "go")]),
    "down": ("_", [node("Sub", "time three", "later"), node("Add", "later length", "t"), node("Less", "one t", "go")]),
    "both": ("most", [STEP, node("Less", "i three", "p"), node("Less", "time length", "q"), node("And", "p q", "go")]),
    "unrolled": ("_", [node("Mul", "i i", "later"), node("Less", "later three", "go")]),
}


@pytest.mark.parametrize("lengths", [[6], [1, 2, 3, 8]], ids=["fixed", "open"])
@pytest.mark.parametrize("name", CONDITIONS)
def test_a_loop_that_counts_in_its_condition_may_stack(tmp_path, name, lengths):
    count, nodes = CONDITIONS[name]
    body = graph(TURN | {"time": TensorProto.INT64, "state": FLOAT}, [*nodes, APPEND[0]], "go later next next")
    start = "yes" if name == "unrolled" else "starts"
    nodes = [ROWS, LENGTH, node("Less", "zero length", "starts")]
    nodes += [node("Loop", f"{count} {start} zero x", "end y all", body=body)]
    compare(tmp_path, nodes, calls(*lengths), CONSTANTS | {"most": I64(2**63 - 1)})
