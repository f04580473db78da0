"""Values that are easy to get slightly or wholly wrong, on each kind of target."""

import numpy as np
import pytest
from support import assert_close, davit, model, node, onnx_runtime

F16, F32 = np.float16, np.float32


@pytest.fixture(params=["interp", "cpu", "wasm", "vulkan"])
def run(request, tmp_path):
    def run(nodes, inputs, constants=None, **options):
        return davit(tmp_path, model(nodes, inputs, constants, **options), inputs, request.param)[0]

    return run


def nearest(run, extent, scale=None, size=None):
    operands, constant = ("x _ c", F32([scale])) if scale else ("x _ _ c", [size])
    resize = node("Resize", operands, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    return run([resize], {"x": np.arange(extent, dtype=F32)}, {"c": constant}).tolist()


def test_a_nearest_source_that_is_a_whole_number_is_not_missed(run):
    assert nearest(run, 14, size=18)[9] == 7
    assert nearest(run, 30, scale=0.2) == [0, 5, 10, 15, 20, 25]
    assert nearest(run, 30, scale=1 / 3) == list(range(0, 30, 3))


def test_opset_10_rounds_up_when_it_shrinks(run):
    x = F32([[1, 2, 3, 4], [5, 6, 7, 8]])
    assert run([node("Resize", "x c")], {"x": x}, {"c": F32([0.6, 0.6])}, opset=10).tolist() == [[1, 3]]


@pytest.mark.parametrize("way", ["asymmetric", "half_pixel", "half_pixel_symmetric", "align_corners"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_pixels_are_those_of_onnx_runtime(tmp_path, way, rounding):
    pairs = [(i, o) for i in (3, 7, 11, 14, 26, 42) for o in (1, 2, 18, 19, 29, 38, 46, 57, 100)]
    inputs = {f"x{i}": np.arange(i, dtype=F32) for i, _ in pairs}
    attributes = {"coordinate_transformation_mode": way, "nearest_mode": rounding}
    nodes = [node("Resize", f"x{i} _ _ c{o}", f"y{i}_{o}", **attributes) for i, o in pairs]
    file = model(nodes, inputs, {f"c{o}": [o] for _, o in pairs}, [n.output[0] for n in nodes])
    for target in ["cpu", "vulkan"]:
        for got, want in zip(davit(tmp_path, file, inputs, target), onnx_runtime(file, inputs), strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(("op", "shapes"), [("MatMul", [(1, 40_000), (40_000, 1)]), ("Conv", [(1, 40_000, 1)] * 2)])
def test_a_deep_quantized_product_does_not_wrap(run, op, shapes):
    x, w = (np.full(shape, 250, np.uint8) for shape in shapes)
    nodes = [node("DequantizeLinear", "x s", "a"), node("DequantizeLinear", "w s", "b"), node(op, "a b")]
    assert run(nodes, {"x": x}, {"w": w, "s": F32(0.01)}).item() == pytest.approx(250_000, rel=1e-5)


def test_a_long_running_sum_does_not_drift(run):
    x = np.full(1_000_000, 0.1, F32)
    got = run([node("CumSum", "x axis")], {"x": x}, {"axis": np.int64(0)})
    np.testing.assert_allclose(got, np.cumsum(x, dtype=float), rtol=1e-5)


def test_a_long_running_log_sum_does_not_drift(run):
    got = run([node("LogCumSumExp", "x")], {"x": np.zeros(300_001, F32)}, opset=29)
    np.testing.assert_allclose(got, np.log(np.arange(1, 300_002)), atol=2e-5)


def test_a_deep_product_does_not_drift(run):
    # A prime depth cannot be split among threads.
    inputs = {"x": np.full((4, 50_021), 0.1, F32), "w": np.ones((50_021, 4), F32)}
    np.testing.assert_allclose(run([node("MatMul", "x w")], inputs), 5002.1, rtol=1e-4)


@pytest.mark.parametrize(
    ("peak", "score", "value"),
    [(None, 85, 100), (None, -80, 1e-20), ([1], 0, 2e38), ([0], 85, 1e-20)],
)
def test_dividing_by_a_sum_of_exponentials_keeps_the_range(run, peak, score, value):
    s = np.full((8, 8), score, F32) - F32([[0]] + [[80 if peak == [0] else 0]] * 7)
    shift = [node("ReduceMax", "s peak", "m"), node("Sub", "s m", "t")] if peak else [node("Identity", "s", "t")]
    rest = [node("Exp", "t", "e"), node("ReduceSum", "e row", "z"), node("Div", "e z", "p"), node("MatMul", "p v")]
    got = run(shift + rest, {"s": s, "v": np.full((8, 8), value, F32)}, {"row": [1], "peak": peak or [0]})
    np.testing.assert_allclose(got, value, rtol=1e-5)


def full(value, *shape):
    return np.full(shape, value, F16)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("Gemm", [full(40, 2, 64), full(40, 64, 2)], {"alpha": 0.125}, 12800),
        ("Gemm", [full(40, 2, 64), full(40, 64, 2), full(-51200, 2)], {}, 51200),
        ("Mean", [full(40000, 3)] * 3, {}, 40000),
        ("Sum", [full(40000, 3), full(40000, 3), full(-40000, 3)], {}, 40000),
        ("Einsum", [full(40, 2, 64), full(40, 64, 2), full(1 / 16, 2, 2)], {"equation": "ij,jk,kl->il"}, 12800),
        ("Conv", [full(40, 1, 64, 2), full(40, 2, 64, 1), full(-51200, 2)], {}, 51200),
        ("ConvTranspose", [full(40, 1, 64, 2), full(40, 64, 2, 1), full(-51200, 2)], {}, 51200),
        ("ScatterElements", [full(0, 1), np.zeros(4096, int), full(1, 4096)], {"reduction": "add"}, 4096),
        ("RNN", [full(40, 1, 1, 64), full(40, 1, 1, 64), full(0, 1, 1, 1), full(-51200, 1, 2)], {"hidden_size": 1}, 0),
    ],
)
def test_an_op_on_f16_rounds_once(run, op, inputs, attributes, expected):
    named = {f"x{n}": x for n, x in enumerate(inputs)}
    got = run([node(op, " ".join(named), **attributes)], named)
    assert_close(got, np.full_like(got, expected, F16), 0)
