"""`davit.onnxruntime`. A test that takes `ort` runs on ONNX Runtime too, which shows that it asks the right thing."""

import queue

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper
from support import assert_close, graph, model, node, python

import davit.onnxruntime

X = np.arange(6, dtype=np.float32).reshape(2, 3)
TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)


@pytest.fixture(params=[onnxruntime, davit.onnxruntime], ids=lambda module: module.__name__)
def ort(request):
    return request.param


def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


def declared(file, *outputs):
    whole = onnx.load_from_string(file)
    whole.graph.ClearField("output")
    whole.graph.output.extend(outputs)
    return whole


def pair():
    nodes = [node("Add", "x y", "sum"), node("Sub", "x y", "difference")]
    file = model(nodes, {"x": X, "y": X}, dims={"x": ["batch", 3], "y": [None, 3]})
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", 3]) for name in ("sum", "difference")]
    whole = declared(file, *outputs)
    whole.producer_name, whole.doc_string, whole.model_version = "tests", "Größe", 3
    helper.set_model_props(whole, {"characters": "a\nb"})
    return whole.SerializeToString()


def test_a_session_describes_its_model(ort, tmp_path):
    (tmp_path / "model.onnx").write_bytes(pair())
    for source in [pair(), tmp_path / "model.onnx", str(tmp_path / "model.onnx")]:
        session = ort.InferenceSession(source, providers=[("CPUExecutionProvider", {})])
        ports = [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()[:1]]
        shapes = {"x": ["batch", 3], "y": [None, 3], "sum": ["rows", 3]}
        assert ports == [(name, "tensor(float)", shape) for name, shape in shapes.items()]
    facts = session.get_modelmeta()
    assert (facts.producer_name, facts.graph_name, facts.description, facts.version) == ("tests", "test", "Größe", 3)
    assert facts.custom_metadata_map == {"characters": "a\nb"}
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_run_takes_arrays_lists_and_values(ort):
    session = ort.InferenceSession(pair())
    assert_array_equal(session.run(None, {"y": X, "x": 3 * X}), [4 * X, 2 * X])
    feed = {"x": X.tolist(), "y": ort.OrtValue.ortvalue_from_numpy(X[:1])}
    assert_array_equal(session.run(["difference"], feed), [X - X[:1]])
    answers = queue.Queue()
    session.run_async(["sum"], {"x": X, "y": X}, lambda *answer: answers.put(answer), "mine")
    results, data, failure = answers.get(timeout=60)
    assert (results[0].tolist(), data, failure) == ((2 * X).tolist(), "mine", "")


def test_options_are_accepted(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.enable_cpu_mem_arena = 2, 1, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_free_dimension_override_by_name("absent", 7)
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(pair(), options, ["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_inputs()[0].shape == [2, 3]
    assert_array_equal(session.run(None, {"x": X, "y": X}, ort.RunOptions())[0], 2 * X)


def test_wrong_calls_raise(ort):
    session = ort.InferenceSession(pair())
    for names, feed in [
        (None, {"x": X, "y": X.astype(np.float64)}),
        (None, {"x": X, "y": X.T}),
        (None, {"x": X, "y": X[0]}),
        (None, {"x": X, "y": X, "z": X}),
        (["product"], {"x": X, "y": X}),
    ]:
        with pytest.raises(errors(ort).InvalidArgument):
            session.run(names, feed)
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {"x": X})


def test_wrong_models_raise(ort, tmp_path):
    with pytest.raises(errors(ort).NoSuchFile):
        ort.InferenceSession(tmp_path / "missing.onnx")
    for content in [pair()[:60], b"func.func @main() { return }"]:
        with pytest.raises(errors(ort).InvalidProtobuf):
            ort.InferenceSession(content)


def test_an_unsupported_op_is_refused_with_the_session():
    with pytest.raises(errors(davit.onnxruntime).NotImplemented, match="Levitate"):
        davit.onnxruntime.InferenceSession(model([node("Levitate", "x")], {"x": X}))


def scalar(element):
    return helper.make_tensor_type_proto(element, [])


LOOKUP = node("Gather", "table n")


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ([LOOKUP], []),
        ([LOOKUP], [2, 3]),
        ([node("GatherElements", "table n")], [2, 4]),
        ([node("GatherND", "table n")], [5, 1]),
        ([node("GatherND", "table first", "row"), node("ScatterND", "table n row")], [1, 1]),
        (
            [
                node(
                    "Loop",
                    "turns _ table",
                    body=graph({"i": scalar(7), "go": scalar(9), "was": 1}, [node("GatherElements", "was n")], "go y"),
                )
            ],
            [10, 4],
        ),
    ],
)
def test_an_index_out_of_range_raises(nodes, shape):
    def feed(last):
        return {"n": np.append(np.zeros(int(np.prod(shape)) - 1), last).astype(np.int64).reshape(shape)}

    constants = {"table": TABLE, "first": [[0]], "turns": 2}
    file = model(nodes, feed(0), constants, dims={"n": [None, *shape[1:]][: len(shape)]})
    session = davit.onnxruntime.InferenceSession(file)
    for last in [10, -11, 2**32 + 1]:
        with pytest.raises(errors(davit.onnxruntime).InvalidArgument, match="an index is out of range"):
            session.run(None, feed(last))
    for last in [9, -10]:
        assert_array_equal(
            session.run(None, feed(last))[0], onnxruntime.InferenceSession(file).run(None, feed(last))[0]
        )


def test_indices_are_checked_only_on_request():
    file = model([LOOKUP], {"n": np.int32([0])}, {"table": TABLE}, dims={"n": [None]})
    assert_array_equal(davit.compile(file)([99])[0], TABLE[9:])
    assert davit.compile(file, check_indices=True)([])[0].shape == (0, 4)
    with pytest.raises(davit.InvalidError, match="Gather node that makes `y`: .* out of range for an axis of 10"):
        davit.compile(file, check_indices=True)([99])


def test_an_input_of_unknown_rank_is_compiled_for_each_shape(ort):
    session = ort.InferenceSession(model([node("Neg", "x")], {"x": X}, dims={"x": None}))
    assert session.get_inputs()[0].shape == []
    for x in [X, X[0], X]:
        assert_array_equal(session.run(None, {"x": x})[0], -x)


@pytest.mark.parametrize("classes", [[7, 3], ["ham", "spam"]])
def test_a_classifier_gives_labels_and_maps(classes):
    kind = TensorProto.STRING if isinstance(classes[0], str) else TensorProto.INT64
    own, zipped = (
        (["classlabels_strings"] * 2) if kind == TensorProto.STRING else ["classlabels_ints", "classlabels_int64s"]
    )
    linear = {"coefficients": [1.0, 0, 0, 0, 0, 0.5], "intercepts": [0.0, 0], "post_transform": "SOFTMAX", own: classes}
    nodes = [
        node("ai.onnx.ml.LinearClassifier", "x", "class scores", **linear),
        node("Identity", "class", "label"),
        node("ai.onnx.ml.ZipMap", "scores", "maps", **{zipped: classes}),
    ]
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(kind, helper.make_tensor_type_proto(1, [])))
    outputs = helper.make_tensor_value_info("label", kind, [None]), helper.make_value_info("maps", maps)
    file = declared(model(nodes, {"x": X}, dims={"x": [None, 3]}), *outputs).SerializeToString()
    sessions = [module.InferenceSession(file) for module in (davit.onnxruntime, onnxruntime)]
    (labels, maps), (want_labels, want_maps) = (session.run(None, {"x": X}) for session in sessions)
    assert (labels.dtype, labels.tolist()) == (want_labels.dtype, want_labels.tolist()) and len(set(labels)) == 2
    assert maps == [pytest.approx(row, rel=1e-5) for row in want_maps]
    got, want = ([(port.type, port.shape) for port in session.get_outputs()] for session in sessions)
    assert got == want


def test_a_value_shares_its_array(ort):
    value = ort.OrtValue.ortvalue_from_numpy(x := X.copy())
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", TensorProto.FLOAT)
    assert (value.data_ptr(), value.device_name(), value.is_tensor()) == (x.ctypes.data, "cpu", True)
    value.update_inplace(-X)
    assert_array_equal(x, -X)
    total, _ = ort.InferenceSession(pair()).run_with_ort_values(None, {"x": value, "y": value})
    assert_array_equal(total.numpy(), -2 * X)
    assert ort.OrtValue.ortvalue_from_shape_and_type([4], TensorProto.INT64).numpy().dtype == np.int64


def test_bindings_place_inputs_and_outputs(ort):
    session, x, total = ort.InferenceSession(pair()), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("y", X)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("difference")
    binding.bind_output("sum", "cpu", 0, np.float32, total.shape, total.ctypes.data)
    for factor in [3, 5]:
        x[:] = factor * X
        session.run_with_iobinding(binding)
        assert_array_equal(binding.copy_outputs_to_cpu(), [(factor - 1) * X, (factor + 1) * X])
        assert_array_equal(total, (factor + 1) * X)
    binding.bind_ortvalue_output("sum", ort.OrtValue.ortvalue_from_numpy(np.zeros((5, 3), np.float32)))
    with pytest.raises((RuntimeError, errors(ort).InvalidArgument)):
        session.run_with_iobinding(binding)


def test_one_value_is_both_past_and_present():
    random = np.random.default_rng(0)

    def step(length):
        feed = {name: random.standard_normal((1, 1, 16), np.float32) for name in "qkv"}
        return feed | {"last": np.int32([length - 1]), "mask": np.ones((1, length), np.int32)}

    empty = {name: np.zeros((1, 2, 8, 8), np.float32) for name in ("keys", "values")}
    nodes = [
        node("Shape", "mask", "extent", start=1),
        node("Squeeze", "extent", "length"),
        node("Cast", "length", "total", to=TensorProto.INT32),
        node(
            "com.microsoft.GroupQueryAttention",
            "q k v keys values last total",
            "y keys2 values2",
            num_heads=2,
            kv_num_heads=2,
        ),
    ]
    file = model(nodes, step(1) | empty, dims={"mask": [1, None]} | dict.fromkeys(empty, (1, 2, None, 8)))
    steps, answers = [step(length) for length in range(1, 6)], []
    for ort in (davit.onnxruntime, onnxruntime):
        session, caches = ort.InferenceSession(file), {name: x.copy() for name, x in empty.items()}
        binding = session.io_binding()
        for feed in steps:
            binding.bind_output("y")
            for name, x in feed.items():
                binding.bind_cpu_input(name, x)
            for name, x in caches.items():
                binding.bind_ortvalue_input(name, value := ort.OrtValue.ortvalue_from_numpy(x))
                binding.bind_ortvalue_output(name + "2", value)
            session.run_with_iobinding(binding)
        answers.append([binding.get_outputs()[0].numpy().copy(), *(x[:, :, :5] for x in caches.values())])
    for got, want in zip(*answers, strict=True):
        assert_close(got, want)


def test_a_seed_repeats_the_random_ops(monkeypatch):
    def draw(seed):
        davit.onnxruntime.set_seed(seed)
        session = davit.onnxruntime.InferenceSession(model([node("RandomNormalLike", "x")], {"x": X}))
        return session.run(None, {"x": X})[0].tolist()

    monkeypatch.setenv("DAVIT_SEED", "0")
    assert draw(1) == draw(1) != draw(-2)


def test_one_line_puts_it_in_place_for_a_library():
    script = f"""
        import sys, davit.onnxruntime; sys.modules["onnxruntime"] = davit.onnxruntime
        from onnxruntime import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        from onnxruntime.quantization import QuantType
        try:
            InferenceSession({pair()!r}).run(None, dict(x=[1], y=[1]))
        except InvalidArgument as error:
            print(isinstance(error, davit.Error), QuantType.QInt8)
    """
    assert python(script) == "True QInt8\n"
