"""Files as exporters and editors write them, and options as people repeat them."""

import json
import shlex

import numpy as np
from onnx import helper
from support import command, davit, model, node, run_file, succeed

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def write(folder, dims, nodes=None):
    inputs = dict.fromkeys(dims, X)
    (folder / "m.onnx").write_bytes(model(nodes or [node("Sum", " ".join(dims))], inputs, dims=dims))


def entries(folder):
    signatures = json.loads(succeed(folder, "inspect", "m.dvm", "--json"))["entries"]
    return [[port["type"]["shape"] for port in entry["inputs"]] for entry in signatures]


def test_an_option_that_is_given_twice_gives_both_entry_points(tmp_path):
    write(tmp_path, {"x": [1, "n"], "m": [1, "n"]})
    for options in [
        "--shape x=1x37 --shape x=1x64",
        "--shape x=1x37 --shape arg0=1x64",
        "--shape x=1x37 --shape m=1x37 --shape x=1x64 --shape m=1x64",
        "--dim n=37 --dim n=64,37",
    ]:
        succeed(tmp_path, "compile", "m.onnx", "-o", "m.dvm", *options.split())
        assert entries(tmp_path) == [[[1, 37], [1, 37]], [[1, 64], [1, 64]]]
    unpaired = "--shape x=1x1 --shape x=1x2 --shape x=1x3 --shape m=1x1 --shape m=1x2"
    assert "cannot be paired" in command(tmp_path, "compile", "m.onnx", "-o", "m.dvm", *unpaired.split()).stderr


def test_dimensions_that_share_a_name_may_differ(tmp_path):
    for name in ["?", "n"]:
        write(tmp_path, {"x": [name, name]})
        succeed(tmp_path, "compile", "m.onnx", "-o", "m.dvm", "--shape", "x=2x3")
        np.testing.assert_array_equal(run_file(tmp_path, "m.dvm", {"x": X})[0], X)


def test_a_hint_can_be_pasted_into_a_shell(tmp_path):
    write(tmp_path, {"x": ["past_sequence_length + 1", "it's $(this)"]})
    compile = ["compile", "m.onnx", "--emit", "object", "-o", "m.o"]
    hint = command(tmp_path, *compile).stderr.split("as in `")[1].split("`")[0]
    succeed(tmp_path, *compile, *shlex.split(hint))


def test_nodes_may_come_in_any_order_but_a_cycle(tmp_path):
    arm = helper.make_graph([node("Neg", "late", "r")], "arm", [], [helper.make_empty_tensor_value_info("r")])
    nodes = [node("Add", "z x"), node("If", "c", "z", then_branch=arm, else_branch=arm), node("Add", "x x", "late")]
    inputs = {"x": X, "c": np.array(True)}
    np.testing.assert_array_equal(davit(tmp_path, model(nodes, inputs, outputs=["y"]), inputs)[0], -X)
    write(tmp_path, {"x": [2, 3]}, [node("Add", "y x", "z"), node("Neg", "z")])
    assert "cycle" in command(tmp_path, "compile", "m.onnx", "-o", "m.dvm").stderr


def test_results_can_be_saved_by_name(tmp_path):
    write(
        tmp_path,
        {"x": [2, 3]},
        [node("TopK", "x k", "best/values places"), node("Constant", "", "k", value_ints=[1])][::-1],
    )
    np.save(tmp_path / "x.npy", X)
    succeed(tmp_path, "run", "m.onnx", "--input", "x.npy", "--output", "out.npz", "--by-name")
    assert {name: x.tolist() for name, x in np.load(tmp_path / "out.npz").items()} == {
        "best/values": [[2], [5]],
        "places": [[2], [2]],
    }


def test_the_steps_of_an_unrolled_recurrence_share_their_kernels(tmp_path):
    steps, nodes = 2000, []
    for n in range(steps):
        nodes += [
            node("Gather", f"x i{n}", f"x{n}"),
            node("MatMul", f"h{n} w", f"p{n}"),
            node("Add", f"p{n} x{n}", f"s{n}"),
            node("Tanh", f"s{n}", f"h{n + 1}"),
        ]
    random = np.random.default_rng(0)
    x, h, w = (random.normal(size=shape).astype(np.float32) / 8 for shape in [(steps, 1, 24), (1, 24), (24, 24)])
    file = model(nodes, inputs := {"x": x, "h0": h}, {"w": w} | {f"i{n}": np.int64(n) for n in range(steps)})
    for row in x:
        h = np.tanh(h @ w + row)
    for target in ["cpu", "wasm"]:
        np.testing.assert_allclose(davit(tmp_path, file, inputs, target)[0], h, atol=1e-5)
        assert succeed(tmp_path, "compile", "model", "--emit", "hal", "--target", target).count("kernel ") <= 4
