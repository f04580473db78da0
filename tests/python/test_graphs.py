"""Random graphs, beside ONNX Runtime. `DAVIT_SEEDS=FIRST..END` chooses others.

The random tensor programs cannot find a mistake of the importer's, since the interpreter shares it.
"""

import os
import re

import numpy as np
import pytest
from graphs import Graph, OpenGraph
from support import assert_close, command, davit, run_file

SEEDS = range(*map(int, os.environ.get("DAVIT_SEEDS", "0..400").split("..")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_agrees_with_onnx_runtime(tmp_path, seed):
    graph = Graph(seed)
    got = davit(tmp_path, graph.file(), graph.inputs, ["cpu", "wasm"][seed % 2])
    print(graph.opset, {name: x.shape for name, x in graph.inputs.items()}, *graph.nodes)
    for ours, theirs in zip(got, graph.values, strict=True):
        assert_close(ours, theirs, 3e-3 if graph.dtype == np.float16 else 1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_open_graph_agrees_at_several_sizes(tmp_path, seed):
    graph = OpenGraph(seed)
    print(graph.opset, graph.dims, graph.constants, *graph.nodes)
    (tmp_path / "model").write_bytes(graph.file())
    compiled = command(tmp_path, "compile", "model", "--target", ["cpu", "wasm"][seed % 2], "-o", "module.dvm")
    if compiled.returncode and re.search("antialias|no formula", compiled.stderr):
        assert "--dim" in compiled.stderr
        return
    assert compiled.returncode == 0, compiled.stderr
    for inputs, values in [(graph.inputs, graph.values), *graph.calls]:
        print({name: x.shape for name, x in inputs.items()})
        for ours, theirs in zip(run_file(tmp_path, "module.dvm", inputs), values, strict=True):
            assert_close(ours, theirs, 3e-3 if graph.dtype == np.float16 else 1e-4)
