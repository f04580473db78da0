"""Minifloats, short integers and packed codes, beside ONNX's reference evaluator."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from support import assert_close, command, davit, model, node, onnx_runtime

SHORT = [TensorProto.INT4, TensorProto.UINT4, TensorProto.INT2, TensorProto.UINT2]
FLOATS = [TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2, TensorProto.FLOAT4E2M1]
RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.normal(size=(3, 7)) * 10.0 ** RANDOM.integers(-2, 4, size=(3, 7)))


def agree(folder, nodes, inputs, constants=None, tolerance=0, **options):
    file = model(nodes, inputs, constants, opset=29, **options)
    for ours, theirs in zip(davit(folder, file, inputs), ReferenceEvaluator(file).run(None, inputs), strict=True):
        assert_close(ours, theirs, tolerance)


def narrow(code, *shape):
    return (
        np.random.default_rng(code)
        .integers(0 if code in SHORT[1::2] else -2, 2, shape)
        .astype(helper.tensor_dtype_to_np_dtype(code))
    )


@pytest.mark.parametrize("code", SHORT + FLOATS)
def test_blocks_are_quantized_moved_and_restored(tmp_path, code):
    constants = {"scale": np.float32(RANDOM.uniform(0.5, 2, (3, 2))), "zero": narrow(code, 3, 2)}
    if code in FLOATS:
        constants["zero"] = np.zeros_like(constants["zero"])
    nodes = [
        node("QuantizeLinear", "x scale zero", "q", block_size=4),
        node("Identity", "q", "same"),
        node("DequantizeLinear", "same scale zero", "y", block_size=4),
        node("Transpose", "q", "turned"),
        node("Cast", "turned", "z", to=TensorProto.FLOAT),
    ]
    agree(tmp_path, nodes, {"x": X}, constants, outputs=["y", "z"])


@pytest.mark.parametrize("code", [TensorProto.INT4, TensorProto.UINT2, TensorProto.FLOAT8E5M2])
def test_large_narrow_weights_multiply(tmp_path, code):
    constants = {"codes": narrow(code, 131, 133), "scale": np.float32(RANDOM.uniform(0.5, 2, (5, 133)))}
    nodes = [node("DequantizeLinear", "codes scale", "w", axis=0, block_size=32), node("MatMul", "x w")]
    agree(tmp_path, nodes, {"x": np.float32(RANDOM.normal(size=(2, 131)))}, constants, 1e-5, dims={"x": ["batch", 131]})


@pytest.mark.parametrize("code", [TensorProto.INT4, TensorProto.INT2, TensorProto.FLOAT6E2M3, TensorProto.FLOAT8E4M3FN])
def test_a_narrow_constant_may_be_bytes_or_a_list(tmp_path, code):
    values = narrow(code, 7)
    for tensor in (numpy_helper.from_array(values), helper.make_tensor("c", code, [7], values)):
        nodes = [node("Constant", "", "c", value=tensor), node("CastLike", "c x", "f"), node("Add", "x f")]
        assert_close(davit(tmp_path, model(nodes, {"x": X}), {"x": X})[0], X + np.float32(values), 0)


def test_onnx_runtimes_own_quantization_takes_four_bits(tmp_path):
    nodes = [
        node("com.microsoft.QuantizeLinear", "x scale zero", "q"),
        node("com.microsoft.DequantizeLinear", "q scale zero"),
    ]
    file = model(nodes, {"x": X}, {"scale": np.float32(0.5), "zero": narrow(TensorProto.INT4, 1)})
    assert_close(davit(tmp_path, file, {"x": X})[0], onnx_runtime(file, {"x": X})[0], 0)


@pytest.mark.parametrize("rounding", ["up", "down", "nearest"])
def test_powers_of_two_round_as_asked(tmp_path, rounding):
    nodes = [
        node("Cast", "x", "e", to=TensorProto.FLOAT8E8M0, round_mode=rounding),
        node("Cast", "e", to=TensorProto.FLOAT),
    ]
    agree(tmp_path, nodes, {"x": np.float32([*abs(X[0]), 1, 1.5, 3, np.nan])})


@pytest.mark.parametrize(
    ("coding", "words"),
    [
        ({"bits": 3}, TensorProto.UINT8),
        ({"bits": 5}, TensorProto.UINT32),
        ({"radix": 7, "group_size": 13}, TensorProto.UINT8),
    ],
)
def test_codes_of_an_open_length_are_packed_and_unpacked(tmp_path, coding, words):
    nodes = [
        node("Pack", "x", "packed", axis=0, output_type=words, **coding),
        node("Shape", "x", "shape", end=1),
        node("Squeeze", "shape", "count"),
        node("Unpack", "packed count", axis=0, **coding),
    ]
    x = np.uint8(RANDOM.integers(7, size=(29, 2)))
    agree(tmp_path, nodes, {"x": x}, outputs=["packed", "y"], dims={"x": ["length", 2]})


BLOCKS = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}
LONG_BLOCKS = {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292, "iq4_xs": 136, "tq2_0": 66}


@pytest.mark.parametrize("name", BLOCKS | LONG_BLOCKS)
def test_a_ggml_format_is_decoded(tmp_path, name):
    x = np.uint8(RANDOM.integers(256, size=(6, (BLOCKS | LONG_BLOCKS)[name])))
    # Without this bit, every scale is finite.
    x[:, 1::2] &= 0xBF
    shape = [3, 64 if name in BLOCKS else 512]
    agree(
        tmp_path, [node("DequantizePacked", "x", format=f"gguf:{name}", shape=shape)], {"x": x.ravel()}, tolerance=1e-6
    )


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (node("Add", "q q"), "the Add node that makes `y`: inputs of i4 are not supported"),
        (node("DequantizePacked", "x", format="gguf:iq1_s", shape=[256]), "the format `gguf:iq1_s` is not supported"),
        (node("Pack", "x", bits=9), "it needs `bits` up to 8"),
    ],
)
def test_refusals(tmp_path, last, message):
    (tmp_path / "model").write_bytes(model([node("Cast", "x", "q", to=TensorProto.INT4), last], {"x": X}))
    done = command(tmp_path, "compile", "model", "-o", "module.dvm")
    assert done.returncode == 1
    assert message in done.stderr
