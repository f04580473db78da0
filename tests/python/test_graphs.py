"""Random graphs, beside ONNX Runtime. `DAVIT_SEEDS=FIRST..END` chooses others.

The random tensor programs cannot find a mistake of the importer's, since the interpreter shares it.
"""

import os

import numpy as np
import pytest
from graphs import Graph
from support import assert_close, davit

SEEDS = range(*map(int, os.environ.get("DAVIT_SEEDS", "0..400").split("..")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_agrees_with_onnx_runtime(tmp_path, seed):
    graph = Graph(seed)
    got = davit(tmp_path, graph.file(), graph.inputs, ["cpu", "wasm"][seed % 2])
    print(graph.opset, {name: x.shape for name, x in graph.inputs.items()}, *graph.nodes)
    for ours, theirs in zip(got, graph.values, strict=True):
        assert_close(ours, theirs, 3e-3 if graph.dtype == np.float16 else 1e-4)
