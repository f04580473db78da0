"""Random ops: their distributions, and what makes their values the same or different."""

import numpy as np
import pytest
from onnx import TensorProto
from support import davit, graph, model, node

COUNT = 20_000
LIKE = {"x": np.zeros(COUNT, np.float32)}


def assert_moments(samples, mean, deviation):
    assert abs(samples.mean() - mean) < 5 * deviation / np.sqrt(samples.size)
    assert abs(samples.std() / deviation - 1) < 0.04


def test_distributions(tmp_path):
    nodes = [node("RandomNormal", "", "normal", shape=[2, COUNT], mean=3.0, scale=2.0, seed=1.0)]
    nodes += [node("RandomUniformLike", "x", "uniform", low=-1.0, high=3.0, dtype=TensorProto.DOUBLE, seed=1.0)]
    nodes += [node("Add", "x chance", "chances"), node("Bernoulli", "chances", "flags", seed=1.0)]
    nodes += [node("Multinomial", "logits", "classes", sample_size=COUNT, seed=1.0)]
    nodes += [node("Dropout", "chances chance yes", "dropped kept", seed=1)]
    constants = {"chance": np.float32(0.2), "yes": np.array(True), "logits": np.float32([[1, -np.inf, 1 + np.log(3)]])}
    file = model(nodes, LIKE, constants, ["normal", "uniform", "flags", "classes", "dropped", "kept"])
    normal, uniform, flags, classes, dropped, kept = davit(tmp_path, file, LIKE)
    assert_moments(normal, 3, 2)
    assert abs(np.mean(np.abs(normal - 3) > 4) - 0.0455) < 0.005
    assert abs(np.corrcoef(normal)[0, 1]) < 0.03
    assert uniform.dtype == np.float64
    assert -1 <= uniform.min() < uniform.max() < 3
    assert_moments(uniform, 1, 4 / np.sqrt(12))
    assert_moments(flags, 0.2, 0.4)
    assert set(classes.ravel()) == {0, 2}
    assert_moments(classes / 2, 0.75, np.sqrt(3) / 4)
    assert_moments(kept, 0.8, 0.4)
    np.testing.assert_allclose(dropped, kept * 0.25, rtol=1e-6)


@pytest.mark.parametrize("seed", [{"seed": 7.0}, {}])
def test_a_seed_gives_the_same_values_on_every_target(tmp_path, monkeypatch, seed):
    file = model([node("RandomUniformLike", "x", **seed)], LIKE)
    again = np.array_equal(davit(tmp_path, file, LIKE), davit(tmp_path, file, LIKE))
    assert again == bool(seed)
    monkeypatch.setenv("DAVIT_SEED", "12345678901234")
    first, *others = (davit(tmp_path, file, LIKE, target) for target in ["cpu", "wasm", "vm", "interp", "vulkan"])
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_each_turn_and_each_node_has_values_of_its_own(tmp_path):
    draws = [node("RandomUniform", "", name, shape=[4], seed=1.0) for name in "ab"]
    ports = {"i": TensorProto.INT64, "going": TensorProto.BOOL}
    body = graph(ports, [*draws, node("Identity", "going", "on")], "on a b")
    file = model([node("Loop", "three _", "p q", body=body)], {}, {"three": np.array(3)})
    assert len(np.unique(davit(tmp_path, file, {}))) == 24
