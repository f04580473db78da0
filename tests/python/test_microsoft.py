"""ONNX Runtime's own ops, each compiled once with open dimensions and compared with it at several sizes."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import assert_close, command, davit, in_place, model, node, onnx_runtime, run_file, succeed

F32, I32, I8, U8 = np.float32, np.int32, np.int8, np.uint8
SIZES = [(1, 1), (2, 5), (3, 19)]
random = np.random.default_rng(0)


def floats(*shape):
    return random.normal(size=shape).astype(F32)


def below(limit, *shape, dtype=I32):
    return random.integers(limit, size=shape).astype(dtype)


def codes(*shape, dtype=U8):
    """Signed codes keep to 7 bits, since on some processors ONNX Runtime saturates sums of two products."""
    return below(256, *shape, dtype=U8) if dtype == U8 else (below(128, *shape) - 64).astype(I8)


def own(op, inputs, outputs="y", **attributes):
    return node(f"com.microsoft.{op}", inputs, outputs, **attributes)


@pytest.fixture
def check(tmp_path):
    def check(nodes, make, constants=None, sizes=SIZES, tolerance=1e-4, steps=0):
        """An axis is open if `make` varies it. Integer results may be off by `steps`."""
        nodes, calls = nodes if isinstance(nodes, list) else [nodes], [make(*size) for size in sizes]
        dims = {
            name: [n if all(call[name].shape[axis] == n for call in calls) else None for axis, n in enumerate(x.shape)]
            for name, x in calls[0].items()
        }
        file = model(nodes, calls[0], constants, [name for name in nodes[-1].output if name], dims=dims)
        (tmp_path / "model").write_bytes(file)
        succeed(tmp_path, "compile", "model", "-o", "open.dvm")
        for inputs in calls:
            for got, want in zip(run_file(tmp_path, "open.dvm", inputs), onnx_runtime(file, inputs), strict=True):
                if steps:
                    assert (got.dtype, got.shape) == (want.dtype, want.shape)
                    assert np.abs(got.astype(int) - want).max() <= steps
                else:
                    assert_close(got, want, tolerance)
        return file

    return check


def tokens(batch, steps):
    return {"x": floats(batch, steps, 16)}


@pytest.mark.parametrize(
    "op",
    [
        own("Gelu", "x"),
        own("BiasGelu", "x c"),
        own("FastGelu", "x c"),
        own("QuickGelu", "x"),
        node("SimplifiedLayerNormalization", "x c", epsilon=0.1),
        own("FusedMatMul", "x w", alpha=0.3, transB=1),
        own("FusedMatMul", "x x", transBatchA=1, transBatchB=1, transA=1),
        own("DynamicQuantizeMatMul", "x q s z c"),
        own("DynamicQuantizeMatMul", "x q one"),
    ],
    ids=lambda op: op.op_type,
)
def test_fused_ops_on_tokens(check, op):
    weights = {"q": codes(16, 16, dtype=I8), "s": abs(floats(16)), "z": codes(16, dtype=I8), "one": F32([0.1])}
    check(op, tokens, {"c": floats(16), "w": floats(7, 16), **weights})


@pytest.mark.parametrize(("op", "inputs"), [("Layer", "x s g c d"), ("SimplifiedLayer", "x s g d")])
@pytest.mark.parametrize("dtype", [F32, np.float16])
def test_skip_normalizations(check, op, inputs, dtype):
    norm = own(f"Skip{op}Normalization", inputs, "y mean deviation sum", epsilon=0.01)
    norm.output[1] = norm.output[2] = ""
    weights = {name: floats(16).astype(dtype) for name in "gcd"}

    def make(b, s):
        return {name: floats(b, s, 16).astype(dtype) for name in "xs"}

    check(norm, make, weights, tolerance=1e-4 if dtype == F32 else 2e-3)


def sentences(b, s):
    mask = I32(np.arange(s) <= below(s, b, 1))
    return {"ids": below(30, b, s), "segments": below(2, b, s), "mask": mask, "places": below(20, b, s)}


@pytest.mark.parametrize("inputs", ["ids segments w p t g c mask", "ids _ w p _ g c _ places"])
def test_embeddings(check, inputs):
    weights = {"w": floats(30, 8), "p": floats(20, 8), "t": floats(2, 8), "g": floats(8), "c": floats(8)}
    check(own("EmbedLayerNormalization", inputs, "y lengths sum"), sentences, weights)


def test_quantized_embeddings(check):
    weights = {"w": codes(30, 8), "p": codes(20, 8), "t": codes(2, 8), "g": codes(8), "c": codes(8)}
    weights |= {f"s{n}": F32(0.01 * (n + 1)) for n in range(5)} | {f"z{n}": U8(100 + 9 * n) for n in range(5)}
    inputs = "ids segments w p t g c mask s0 s1 s2 s3 s4 z0 z1 z2 z3 z4"
    check(own("QEmbedLayerNormalization", inputs, "y lengths"), sentences, weights)


MASKS = {
    "ends": lambda b, s, t: 1 + below(t, b),
    "ends and starts": lambda b, s, t: np.concatenate([t - below(t // 2 + 1, b), below((t + 1) // 2, b)]),
    "keys": lambda b, s, t: below(2, b, t) | (np.arange(t) == 0),
    "pairs": lambda b, s, t: below(2, b, s, t) | (np.arange(t) == 0),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_a_mask(check, mask):
    attention = own("Attention", "x w c mask _ bias", num_heads=2, qkv_hidden_sizes=[8, 8, 12], scale=0.1)

    def make(b, s):
        return tokens(b, s) | {"mask": MASKS[mask](b, s, s), "bias": floats(1, 2, s, s)}

    check(attention, make, {"w": floats(16, 28), "c": floats(28)})


@pytest.mark.parametrize(
    ("op", "inputs"), [("Attention", "x w c mask past"), ("QAttention", "u q c a s mask z _ past")]
)
def test_attention_with_a_past(check, op, inputs):
    def make(b, s, past):
        state = {"mask": MASKS["keys"](b, s, s + past), "past": floats(2, b, 2, past, 4)}
        return tokens(b, s) | {"u": codes(b, s, 16)} | state

    weights = {"w": floats(16, 24) / 4, "c": floats(24), "q": codes(16, 24, dtype=I8), "s": abs(floats(24)) / 99}
    attention = own(op, inputs, "y present", num_heads=2, unidirectional=1)
    check(attention, make, weights | {"a": F32(0.01), "z": U8(120)}, [(1, 4, 0), (2, 1, 4), (3, 5, 9)])


def test_multi_head_attention_with_a_past(check):
    def make(b, s, past):
        state = {"keys": floats(b, 2, past, 8), "values": floats(b, 2, past, 8), "bias": floats(b, 1, s, s + past)}
        return {name: floats(b, s, 16) for name in "qkv"} | state | {"mask": MASKS["keys"](b, s, s + past)}

    attention = own("MultiHeadAttention", "q k v c mask bias keys values", "y k2 v2", num_heads=2, unidirectional=1)
    check(attention, make, {"c": floats(48)}, [(1, 4, 0), (2, 1, 4), (3, 5, 9)])


@pytest.mark.parametrize("split", [False, True])
def test_cross_attention(check, split):
    def make(b, s):
        return tokens(b, s) | {name: floats(b, 2, s + 3, 8) if split else floats(b, s + 3, 16) for name in "kv"}

    check(own("MultiHeadAttention", "x k v c", num_heads=2), make, {"c": floats(48)})


ANGLES = floats(40, 8)
TABLES = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
# As the model builder has it: the total length is that of the mask.
TOTAL = [
    node("Shape", "mask", "shape"),
    node("Gather", "shape one", "length"),
    node("Cast", "length", "total", to=6),
]


def decoding(b, s, held, total, shortest):
    lengths = I32([total, *random.integers(shortest, total + 1, b - 1)])
    inputs = {"q": floats(b, s, 128), "k": floats(b, s, 64), "v": floats(b, s, 64), "all": floats(b, s, 256)}
    inputs |= {"keys": floats(b, 2, held, 32), "values": floats(b, 2, held, 32), "bias": floats(b, 1, s, total)}
    return inputs | {"last": lengths - 1, "mask": below(1, b, total), "places": below(30, b, s, dtype=np.int64)}


@pytest.mark.parametrize(
    ("inputs", "more", "attributes"),
    [
        ("q k v", "", {}),
        ("all _ _", "cos sin", {"do_rotary": 1, "local_window_size": 3, "scale": 0.3}),
        ("q k v", "cos sin places bias", {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0}),
        ("q k v", "_ _ _ _ sinks", {}),
        ("q k v", "", {"smooth_softmax": 1, "causal": 0}),
    ],
)
def test_group_query_attention(tmp_path, check, inputs, more, attributes):
    inputs = f"{inputs} keys values last total {more}"
    attention = own("GroupQueryAttention", inputs, "y k2 v2", num_heads=4, kv_num_heads=2, **attributes)
    # Padded prompts, more of one, and a step of sequences that differ in length.
    sizes = [(3, 6, 0, 6, 1), (1, 5, 7, 12, 12), (3, 1, 9, 10, 2)]
    constants = TABLES | {"one": np.int64(1), "sinks": floats(4)}
    file = check([*TOTAL, attention], decoding, constants, sizes)

    # A cache with room to spare is updated as ONNX Runtime updates one that is both past and present.
    feed = decoding(2, 1, 16, 5, 2)
    got = run_file(tmp_path, "open.dvm", feed)
    for mine, theirs in zip(got, in_place(file, feed, {"k2": "keys", "v2": "values"}), strict=True):
        assert_close(mine, theirs)


def test_a_total_length_from_data_is_the_past_and_the_new(check):
    attention = own("GroupQueryAttention", "q k v keys values last total", "y k2 v2", num_heads=4, kv_num_heads=2)
    check(attention, lambda *n: decoding(*n) | {"total": np.array(n[3], I32)}, sizes=[(1, 3, 0, 3, 3), (2, 1, 6, 7, 2)])


@pytest.mark.parametrize(
    ("shape", "offset", "attributes"),
    [
        (lambda b, s: (b, s, 48), False, {}),
        (lambda b, s: (b, 3, s, 16), True, {"interleaved": 1}),
        (lambda b, s: (b, s, 48), True, {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(check, shape, offset, attributes):
    def make(b, s):
        return {"x": floats(*shape(b, s)), "places": below(20, *([1] if offset else [b, s]), dtype=np.int64)}

    check(own("RotaryEmbedding", "x places cos sin", **attributes), make, TABLES)


@pytest.mark.parametrize(
    ("inputs", "activation", "parameters"),
    [("x w c z", "Relu", None), ("x w", "Clip", [-1.0, 2.0]), ("x w c", "HardSigmoid", [0.1, 0.4])],
)
def test_fused_convolution(check, inputs, activation, parameters):
    conv = own("FusedConv", inputs, pads=[1, 1, 1, 1], activation=activation, activation_params=parameters)

    def make(b, s):
        return {"x": floats(b, 3, s, 4), "z": floats(b, 5, s, 4)}

    check(conv, make, {"w": floats(5, 3, 3, 3), "c": floats(5)})


def test_fused_gemm(check):
    gemm = own("FusedGemm", "x w c", transB=1, alpha=0.5, activation="LeakyRelu", activation_alpha=0.2)
    check(gemm, lambda b, s: {"x": floats(s, 8)}, {"w": floats(5, 8), "c": floats(5)})


SCALES = {"s": F32(0.031), "t": F32(0.047), "u": F32(0.11), "fine": F32(1 / 256)}
WINDOW = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (own("QLinearAdd", "a s z b t z u z"), U8),
        (own("QLinearMul", "a s z b t z u"), I8),
        (own("QLinearLeakyRelu", "a s z t z", alpha=0.2), I8),
        (own("QLinearSigmoid", "a s z fine z"), U8),
        (own("QLinearSoftmax", "a s z fine z", axis=1, opset=13), U8),
        (own("QLinearSoftmax", "a s z fine z", axis=2, opset=11), I8),
        (own("QLinearConcat", "u z a s z b t z", axis=2), U8),
        (own("QLinearWhere", "flags a s z b t z u z"), I8),
        (own("QLinearGlobalAveragePool", "a s z t z", channels_last=1), U8),
        (own("QLinearAveragePool", "a s z t z", **WINDOW), I8),
        (own("QLinearConv", "a s z w fine zero u z", channels_last=1, **WINDOW), U8),
    ],
    ids=lambda x: getattr(x, "op_type", None),
)
def test_ops_on_codes(check, op, dtype):
    def make(b, s):
        return {name: codes(b, 3, s, 4, dtype=dtype) for name in "ab"} | {"flags": floats(b, 3, s, 4) > 0}

    check(op, make, SCALES | {"z": dtype(21), "zero": I8(0), "w": codes(5, 4, 3, 3, dtype=I8)}, steps=1)


@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_mean_of_codes(tmp_path, keepdims):
    """ONNX Runtime has no kernel for it, so it runs the three ops that define it."""
    inputs, weights, how = {"a": codes(2, 3, 5)}, SCALES | {"z": U8(21)}, {"axes": [0, -1], "keepdims": keepdims}
    steps = [
        node("DequantizeLinear", "a s z", "f"),
        node("ReduceMean", "f", "m", **how),
        node("QuantizeLinear", "m t z"),
    ]
    (want,) = onnx_runtime(model(steps, inputs, weights, opset=13), inputs)
    (got,) = davit(tmp_path, model([own("QLinearReduceMean", "a s z t z", **how)], inputs, weights), inputs)
    assert_close(got, want)


@pytest.mark.parametrize(
    ("op", "steps"),
    [
        (own("MatMulIntegerToFloat", "a w s columns z zeros c"), 0),
        (own("QGemm", "a s z w columns zeros sums", alpha=0.5, transB=1), 0),
        (own("QGemm", "a s z w columns zeros _ u z"), 1),
    ],
)
def test_products_of_codes(check, op, steps):
    weights = {"w": codes(8, 8, dtype=I8), "columns": abs(floats(8)) / 99, "zeros": codes(8, dtype=I8)}
    weights |= {"z": U8(120), "c": floats(8), "sums": below(999, 8)}
    check(op, lambda b, s: {"a": codes(s, 8)}, SCALES | weights, steps=steps)


@pytest.mark.parametrize("shape", [(2,), (2, 16)])
def test_quantized_lstm(check, shape):
    lstm = own("DynamicQuantizeLSTM", "x w r c _ _ _ _ s z s z", "y h m", hidden_size=4, direction="bidirectional")
    weights = {"w": codes(2, 16, 16, dtype=I8), "r": codes(2, 4, 16, dtype=I8), "c": floats(2, 32)}
    check(lstm, tokens, weights | {"s": abs(floats(*shape)) / 99, "z": np.zeros(shape, I8)}, tolerance=2e-3)


@pytest.mark.parametrize(("bits", "zeros"), [(4, "z"), (4, ""), (2, "z"), (8, "z")])
def test_gather_of_blocks(check, bits, zeros):
    weights = {"w": codes(9, 6 * bits), "s": floats(9, 3), "z": codes(9, -(-3 * bits // 8))}
    gather = own("GatherBlockQuantized", f"w ids s {zeros}", bits=bits, block_size=16)
    check(gather, lambda b, s: {"ids": below(22, b, s) - 11}, weights)


@pytest.mark.parametrize(("element", "zeros", "axis"), [(TensorProto.INT4, "", 0), (TensorProto.UINT4, "z", 1)])
def test_gather_of_4_bit_blocks(check, element, zeros, axis):
    dtype = helper.tensor_dtype_to_np_dtype(element)
    weights = {"w": below(16, 9, 41).astype(dtype), "s": floats(9, 3), "z": below(16, 9, 3).astype(dtype)}
    gather = own("GatherBlockQuantized", f"w ids s {zeros}", gather_axis=axis, block_size=16)
    check(gather, lambda b, s: {"ids": below(45, b, s) - 9}, weights)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (own("Attention", "x w", num_heads=2, do_rotary=1), "the attribute `do_rotary` is not supported"),
        (own("Attention", "x w", num_heads=2), "the features of the queries, keys and values"),
        (own("MultiHeadAttention", "x x x _ _ _ _ _ x", num_heads=2), "the input `past_sequence_length` is not"),
        (own("GroupQueryAttention", "x x x", num_heads=4, kv_num_heads=3), "4 heads cannot share 3"),
        (own("GroupQueryAttention", "x", k_quant_type="PER_TENSOR"), "`k_quant_type` is `PER_TENSOR`"),
        (own("FusedGemm", "w w", activation="ScaledTanh"), "`activation` is `ScaledTanh`"),
        (own("FusedMatMul", "w w", transBatchA=1), "has no batch axes"),
        (own("BiasGelu", "x x", fast=1), "the attribute `fast` is not supported"),
    ],
)
def test_refusals(tmp_path, op, message):
    (tmp_path / "model").write_bytes(model([op], tokens(2, 3), {"w": floats(16, 16)}))
    done = command(tmp_path, "compile", "model", "-o", "open.dvm")
    assert done.returncode == 1
    assert message in done.stderr
