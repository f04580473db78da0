"""The ops of the preview domains, beside ONNX's reference evaluator."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support import assert_close, davit, model, node

RANDOM = np.random.default_rng(0)


def agree(folder, last, inputs, dims=None):
    proto = onnx.load_from_string(model([last], inputs, dims=dims))
    proto.opset_import.append(helper.make_opsetid(last.domain, 1))
    results = davit(folder, proto.SerializeToString(), inputs)
    for ours, theirs in zip(results, ReferenceEvaluator(proto).run(None, inputs), strict=True):
        assert_close(ours, np.float32(theirs))


def test_subgraphs_modify_attention(tmp_path):
    def modifier(op):
        ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "ab"]
        return helper.make_graph([node(op, "a", "b")], op, *ports)

    shapes = {"q": (2, 4, 3, 8), "k": (2, 2, 5, 8), "v": (2, 2, 5, 6)}
    inputs = {name: np.float32(RANDOM.normal(size=shape)) for name, shape in shapes.items()}
    last = node("ai.onnx.preview.FlexAttention", "q k v", score_mod=modifier("Tanh"), prob_mod=modifier("Sqrt"))
    agree(tmp_path, last, inputs, {name: [None, shape[1], None, shape[3]] for name, shape in shapes.items()})


@pytest.mark.parametrize("turn", [0, 3])
@pytest.mark.parametrize(
    ("op", "states", "attributes"),
    [
        ("Adagrad", 1, {"decay_factor": 0.1, "epsilon": 0.01}),
        ("Adam", 2, {"alpha": 0.8, "beta": 0.9, "epsilon": 0.01, "norm_coefficient_post": 0.1}),
        ("Momentum", 1, {"alpha": 0.8, "beta": 0.5, "mode": "standard"}),
        ("Momentum", 1, {"alpha": 0.8, "beta": 0.5, "mode": "nesterov"}),
    ],
)
def test_an_optimizer_steps_two_tensors(tmp_path, op, states, attributes, turn):
    inputs = {"rate": np.array(0.1, np.float32), "turn": np.array(turn)}
    inputs |= {f"x{n}": np.float32(RANDOM.random(3 + n % 2)) for n in range(2 * states + 4)}
    outputs = " ".join(f"y{n}" for n in range(2 * states + 2))
    last = node(f"ai.onnx.preview.training.{op}", " ".join(inputs), outputs, norm_coefficient=0.1, **attributes)
    agree(tmp_path, last, inputs)
