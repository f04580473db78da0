"""Arithmetic on shapes in less common ops. Each result is the shape of a `ConstantOfShape`, so it must be known."""

import numpy as np
import pytest
from support import compare, node

I64 = np.int64
CONSTANTS = {"zero": I64(0), "one": I64([1]), "two": I64([2]), "three": I64([3]), "at": I64([[-1], [0]])}
CONSTANTS |= {"pair": I64([2, 1]), "same": I64([1, 1]), "edges": I64([1, 0]), "mix": I64([[1, 0], [2, 1], [0, 1]])}
CONSTANTS |= {"five": I64(5), "half": np.float32([[0.5], [0.5], [1]])}

PROGRAMS = {
    "points": [node("ScatterND", "s at pair", "t")],
    "elements": [node("Slice", "s one three", "u"), node("ScatterElements", "s same u", "t", reduction="add")],
    "pad": [node("Pad", "s edges five", "t")],
    "reflect": [node("Pad", "s same", "t", mode="reflect")],
    "sums": [node("CumSum", "s zero", "t")],
    "later sums": [node("CumSum", "s zero", "u", exclusive=1, reverse=1), node("Add", "u one", "t")],
    "largest": [node("TopK", "s two", "t i")],
    "smallest": [node("TopK", "s three", "t i", largest=0)],
    "order": [node("Slice", "s one three", "u"), node("TopK", "u two", "v i"), node("Add", "i one", "t")],
    "winner": [node("ArgMax", "s", "i"), node("Gather", "s i", "t")],
    "einsum": [node("Einsum", "s mix", "t", equation="i,ij->j")],
    "floats": [node("Cast", "s", "f", to=1), node("MatMul", "f half", "g"), node("Cast", "g", "t", to=7)],
    "gather": [node("GatherElements", "s pair", "t")],
    "gather points": [node("GatherND", "s at", "t")],
    "tile": [node("Tile", "s two", "t")],
}


@pytest.mark.parametrize("shapes", [[(2, 4, 3)], [(2, 4, 3), (3, 4, 4), (5, 4, 1), (1, 4, 6)]], ids=["fixed", "open"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_shape_may_come_from_any_op(tmp_path, name, shapes):
    nodes = [node("Shape", "x", "s"), *PROGRAMS[name], node("ConstantOfShape", "t")]
    compare(tmp_path, nodes, [{"x": np.zeros(shape, np.float32)} for shape in shapes], CONSTANTS)


def test_the_greatest_integers_are_kept(tmp_path):
    ends = I64([2**63 - 1, -(2**63), 2**62 + 1])
    nodes = [node("Pad", "ends edges", "p"), node("TopK", "p three", "y i")]
    compare(tmp_path, nodes, [{"x": np.float32([0])}], CONSTANTS | {"ends": ends})
