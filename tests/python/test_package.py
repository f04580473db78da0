"""`davit.compile`, `davit.load` and calls of their models."""

import array
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import assert_close, model, node, python, succeed

import davit

X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = np.random.default_rng(0).standard_normal((256, 300), np.float32)
ADD = """func.func @main(%x: tensor<2x3xf32> loc("x"), %y: tensor<2x3xf32> loc("y")) -> tensor<2x3xf32> {
  %sum = stablehlo.add %x, %y : tensor<2x3xf32>
  return %sum : tensor<2x3xf32>
}"""
STEP = """func.func @main(%total: tensor<2x3xf32> {tf.aliasing_output = 0 : i32}, %x: tensor<2x3xf32>)
    -> tensor<2x3xf32> {
  %sum = stablehlo.add %total, %x : tensor<2x3xf32>
  return %sum : tensor<2x3xf32>
}"""


def product(weights=W):
    return model([node("MatMul", "x w")], {"x": W.T}, {"w": weights}, dims={"x": ["rows", 256]})


def rows(count):
    return np.random.default_rng(count).standard_normal((count, 256), np.float32)


def test_a_source_is_a_path_bytes_or_text(tmp_path):
    (path := tmp_path / "{odd} name.mlir").write_text(ADD)
    for source in [path, str(path), ADD, ADD.encode(), bytearray(ADD.encode())]:
        (total,) = davit.compile(source)(X, X)
        assert type(total) is np.ndarray
        assert_array_equal(total, 2 * X)


def test_inputs_go_by_position_or_name():
    subtract = davit.compile(ADD.replace("add", "subtract"))
    for (got,) in [
        subtract(X, 3 * X),
        subtract(X, y=3 * X),
        subtract(y=3 * X, x=X),
        subtract.run({"y": 3 * X, "x": X}),
    ]:
        assert_array_equal(got, -2 * X)
    assert subtract.inputs[1] == davit.Port("y", np.dtype(np.float32), (2, 3))


class OnlyDLPack:
    def __dlpack__(self, **options):
        return X.__dlpack__(**options)

    def __dlpack_device__(self):
        return X.__dlpack_device__()


def test_an_input_may_have_any_protocol_and_layout():
    add = davit.compile(ADD)
    misaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3)
    buffer = memoryview(array.array("f", range(6))).cast("B").cast("f", (2, 3))
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    for x in [OnlyDLPack(), buffer, misaligned, strided, np.asfortranarray(X), X.astype(">f4"), X.tolist()]:
        assert_array_equal(add(x, X)[0], 2 * X)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("i1", bool), ("ui64", np.uint64), ("f16", np.float16), ("complex<f32>", np.complex64)]
    + [("bf16", ml_dtypes.bfloat16), ("f8E4M3FN", ml_dtypes.float8_e4m3fn), ("i4", ml_dtypes.int4)],
)
def test_elements_keep_their_types(element, dtype):
    ty, x = f"tensor<3x{element}>", np.array([0, 1, 3]).astype(dtype)
    text = f"func.func @main(%x: {ty}) -> {ty} {{ %y = stablehlo.reverse %x, dims = [0] : {ty}\n return %y : {ty} }}"
    (got,) = davit.compile(text)(x)
    assert (got.dtype, got.tolist()) == (x.dtype, x[::-1].tolist())


@pytest.mark.parametrize(
    ("inputs", "named", "message"),
    [
        ([X], {}, "has 2 inputs, not 1"),
        ([X], {"z": X}, "has no input `z`"),
        ([X], {"x": X}, "input `x` twice"),
        ([], {"x": X}, "lacks the input `y`"),
        ([X, X.astype(np.float64)], {}, "input `y` takes float32, but was given float64"),
        ([X, X.T], {}, "input `y` is a 2x3xf32, and cannot be a 3x2xf32"),
        ([X, None], {}, "was given NoneType"),
        ([X, [[1], [2, 3]]], {}, "cannot be read as an array"),
    ],
)
def test_wrong_inputs_are_named(inputs, named, message):
    with pytest.raises(davit.InvalidError, match=message):
        davit.compile(ADD)(*inputs, **named)


def test_numbers_must_fit_an_input_of_integers():
    add = davit.compile(ADD.replace("2x3xf32", "i8"))
    assert add(3, 4.0) == (7,)
    for number in [0.5, 300, 2**70, 1j]:
        with pytest.raises(davit.InvalidError, match="input `y` takes int8"):
            add(3, number)


def test_an_error_has_its_place_and_survives_pickling():
    with pytest.raises(davit.Error) as raised:
        davit.compile(ADD.replace("%x, %y :", "%x, %z :"))
    error = pickle.loads(pickle.dumps(raised.value))
    assert (type(error), error.line) == (davit.InvalidError, 2)
    assert "%z" in error.message and "stablehlo.add %x, %z" in str(error)
    with pytest.raises(davit.InvalidError, match="there is no target `cpus`") as raised:
        davit.compile(ADD, target="cpus")
    assert "cpu-aarch64" in raised.value.help


@pytest.mark.parametrize(
    "options",
    [{"threads": 0}, {"target": []}, {"target": "interp"}, {"dims": {"rows": -1}}, {"dims": {"rows": range(0)}}]
    + [{"dims": {"columns": 2}}, {"weights": {"x": np.array(["a"])}}, {"weights": "missing.npz"}, {"entry": "other"}],
)
def test_wrong_options_are_refused(options):
    with pytest.raises((davit.InvalidError, davit.UnsupportedError)):
        davit.compile(product(), **options)


def test_dimensions_stay_open_or_are_chosen():
    assert davit.compile(product()).outputs[0].shape == ("rows", 300)
    for dims, good, bad in [
        (None, [0, 1, 77], []),
        (5, [5], [4]),
        ([2, 9], [2, 9], [5]),
        (range(1, 9), [1, 8], [0, 9]),
    ]:
        multiply = davit.compile(product(), dims=dims and {"rows": dims})
        for count in good:
            assert_close(multiply(rows(count))[0], rows(count) @ W)
        for count in bad:
            with pytest.raises(davit.InvalidError):
                multiply(rows(count))


def test_weights_are_arrays_or_files(tmp_path):
    np.savez(tmp_path / "weights.npz", y=X)
    for weights in [{"y": X}, tmp_path / "weights.npz", [tmp_path / "weights.npz"]]:
        assert_array_equal(davit.compile(ADD, weights=weights)(2 * X)[0], 3 * X)
    with pytest.warns(UserWarning, match="bind no input: `spare`"):
        davit.compile(ADD, weights={"y": X, "spare": X})


def test_a_module_has_several_entry_points():
    both = davit.compile(ADD + ADD.replace("main", "less").replace("add", "subtract"), entry=["less", "main"])
    assert_array_equal(both(X, 3 * X)[0], -2 * X)
    assert_array_equal(pickle.loads(pickle.dumps(both.entry("main")))(X, 3 * X)[0], 4 * X)


def test_a_saved_model_is_loaded_by_the_package_and_the_command(tmp_path):
    davit.compile(product(), target=["cpu", "wasm"]).save(path := tmp_path / "product.dvm")
    assert "wasm-simd" in succeed(tmp_path, "inspect", "product.dvm")
    loaded = [davit.load(path), davit.load(path.read_bytes()), davit.load(path, target="wasm")]
    assert [again.target for again in loaded] == ["cpu", "cpu", "wasm-relaxed"]
    loaded[0].save(path)
    for again in [*loaded, pickle.loads(pickle.dumps(loaded[0]))]:
        assert_close(again(rows(3))[0], rows(3) @ W)
    with pytest.raises(davit.InvalidError, match="truncated or damaged"):
        davit.load(path.read_bytes()[:-9])
    with pytest.raises(davit.InvalidError, match="an ONNX model, not a Davit module"):
        davit.load(product())


def test_code_that_cannot_run_here_can_be_saved(tmp_path):
    for target in ["rocm-gfx942", "cpu-riscv64"]:
        davit.compile(ADD.replace("add", "power"), target=target).save(tmp_path / "other.dvm")
        assert target in succeed(tmp_path, "inspect", "other.dvm")
    with pytest.raises(davit.InvalidError, match="no code that this machine can run"):
        davit.compile(ADD, target="cpu-riscv64")(X, X)


def test_a_model_outlives_its_file(tmp_path):
    def lookup(table):
        return model([node("Gather", "table n")], {"n": np.int64([0])}, {"table": table})

    # Whatever the offset of the table in the file, one of these has it aligned.
    for padding in range(4):
        (path := tmp_path / "model.onnx").write_bytes(b"\x08\x0a\x32" + bytes([padding]) + b"a" * padding + lookup(W))
        compiled = davit.compile(path)
        path.write_bytes(lookup(W[:5]))
        assert_array_equal(compiled([255])[0], W[255:])
    with pytest.raises(davit.InvalidError, match="written over"):
        compiled.save(tmp_path / "model.dvm")
    assert not (tmp_path / "model.dvm").exists()


def test_an_output_is_written_where_it_is_told():
    step, total = davit.compile(STEP), np.zeros_like(X)
    for _ in range(3):
        assert step.run([total, X], out={0: total})[0] is total
    assert_array_equal(total, 3 * X)
    for wrong in [total.T, total.astype(np.float64), np.broadcast_to(X, (2, 3))]:
        with pytest.raises(davit.InvalidError, match="needs a writeable, contiguous array"):
            step.run([X, X], out={0: wrong})


def test_an_output_may_lie_over_an_input_that_is_not_donated():
    x = np.arange(10000, dtype=np.float32).reshape(100, 100)
    want = x.T.copy()
    davit.compile(model([node("Transpose", "x")], {"x": x})).run([x], out={"y": x})
    assert_array_equal(x, want)


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_an_output_has_the_shape_that_the_data_gives(target):
    nodes = [node("NonZero", "x", "places"), node("Neg", "x")]
    find = davit.compile(model(nodes, {"x": X}, outputs=["places", "y"]), target=target)
    for x in [X, 0 * X, X % 2]:
        places, negated = find.run([x], keep=["places"])
        assert_array_equal(places, np.nonzero(x))
        assert_array_equal(negated, -x)
    find.run([X], out={"places": (places := np.empty((2, 5), np.int64))})
    assert_array_equal(places, np.nonzero(X))
    with pytest.raises(davit.InvalidError, match="output `places` is a 2x3xi64"):
        find.run([X % 2], out={"places": places})


def test_results_stay_on_a_device():
    step = davit.compile(STEP, target="vulkan")
    (total,) = step.run([X, X], keep=[0])
    assert (type(total), total.shape, total.dtype) == (davit.DeviceArray, (2, 3), np.float32)
    assert step.run([total, X], out={0: total})[0] is total
    step.run([X, total], out={0: total})
    assert_array_equal(total.numpy(), 4 * X)
    assert_array_equal(step(total, total)[0], 8 * X)
    assert_array_equal(davit.compile(ADD)(total, X)[0], 5 * X)


def test_threads_compile_and_call_at_once():
    shared = davit.compile(product(), threads=2)

    def work(count):
        own = davit.compile(product(W * count))
        for _ in range(20):
            assert_close(shared(rows(count))[0] * count, own(rows(count))[0])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 2, 30, 200]))


def test_a_call_releases_the_gil():
    # The loop ends only once another thread has written its input, which it reads in place.
    wait = davit.compile("""func.func @main(%flag: tensor<4096xi32>) -> tensor<i32> {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %size = stablehlo.constant dense<4096> : tensor<i32>
      %last = stablehlo.while(%n = %zero) : tensor<i32> cond {
        %seen = stablehlo.dynamic_slice %flag, %n, sizes = [1] : (tensor<4096xi32>, tensor<i32>) -> tensor<1xi32>
        %scalar = stablehlo.reshape %seen : (tensor<1xi32>) -> tensor<i32>
        %more = stablehlo.compare EQ, %scalar, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %next = stablehlo.add %n, %one : tensor<i32>
        %wrapped = stablehlo.remainder %next, %size : tensor<i32>
        stablehlo.return %wrapped : tensor<i32>
      }
      return %last : tensor<i32>
    }""")
    flag = np.zeros(4096, np.int32)
    threading.Timer(0.1, flag.put, [77, 1]).start()
    assert wait(flag) == (77,)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_calls_and_compiles():
    multiply = davit.compile(product(), threads=2)
    (want,) = multiply(rows(200))

    def work():
        assert_array_equal(multiply(rows(200))[0], want)
        assert_close(davit.compile(product(-W))(rows(200))[0], -want)

    (child := multiprocessing.get_context("fork").Process(target=work, daemon=True)).start()
    child.join(60)
    assert child.exitcode == 0


def test_compiling_can_be_interrupted(tmp_path):
    # Each step has a shape of its own, and so a kernel.
    steps = [node("MatMul", f"x{n} w{n}", f"x{n + 1}") for n in range(300)]
    weights = {f"w{n}": np.ones((n + 1, n + 2), np.float32) for n in range(300)}
    (tmp_path / "long.onnx").write_bytes(model(steps, {"x0": np.ones((9, 1), np.float32)}, weights))
    script = f"""
        import os, signal, threading, davit
        # A shell's background jobs inherit SIGINT as ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            davit.compile({str(tmp_path / "long.onnx")!r})
        except KeyboardInterrupt:
            print(davit.compile({ADD.replace("2x3x", "")!r})(1, 2)[0])
    """
    assert python(script) == "3.0\n"
    # Only the small model's code was finished, and kept.
    assert max(entry.stat().st_size for entry in os.scandir(os.environ["DAVIT_CACHE"])) < 20_000


def test_compiling_leaves_the_handlers_of_signals():
    script = f"""
        import signal, davit
        signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
        davit.compile({ADD!r})
        signal.raise_signal(signal.SIGUSR1)
    """
    assert python(script) == "handled\n"


def test_no_framework_is_imported():
    script = "import sys, davit.onnxruntime; print({'jax', 'torch', 'onnx', 'onnxruntime'} & sys.modules.keys())"
    assert python(script) == "set()\n"


def test_the_package_has_the_command():
    def command(*arguments):
        line = [sys.executable, "-m", "davit", *arguments]
        return subprocess.run(line, input=ADD, capture_output=True, text=True, check=False)

    assert "[3.0, 3.0, 3.0]" in command("run", "-", "--input", "2x3xf32=1", "--input", "2x3xf32=2").stdout
    assert [command(*arguments).returncode for arguments in [("run", "-"), ("sail",)]] == [1, 2]
