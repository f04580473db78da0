"""Writes ONNX models, and runs them with Davit's command and with ONNX Runtime."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(4)

DAVIT = os.environ["DAVIT_COMMAND"]


def node(op, inputs, outputs="y", **attributes):
    """Spaces separate the names, and `_` is an input that is left out."""
    domain, _, op = op.rpartition(".")
    names = [name if name != "_" else "" for name in inputs.split()]
    return helper.make_node(op, names, outputs.split(), domain=domain, **attributes)


def model(nodes, inputs, constants=None, outputs=None, opset=22, dims=None):
    """A model that takes arrays like `inputs`. `dims` gives some of them other dimensions than their own."""
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), (dims or {}).get(name, x.shape))
        for name, x in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs or nodes[-1].output]
    weights = [numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()]
    opsets = [helper.make_opsetid(*pair) for pair in [("", opset), ("com.microsoft", 1), ("ai.onnx.ml", 3)]]
    graph = helper.make_graph(nodes, "test", ports, results, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def graph(inputs, nodes, outputs):
    """A branch or a body. `inputs` gives ONNX Runtime each name's element type, or its whole type."""
    ports = [
        helper.make_tensor_value_info(name, ty, None) if isinstance(ty, int) else helper.make_value_info(name, ty)
        for name, ty in inputs.items()
    ]
    return helper.make_graph(nodes, "inner", ports, [helper.make_empty_tensor_value_info(x) for x in outputs.split()])


def onnx_runtime(file, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options).run(None, inputs)


def in_place(file, inputs, donors):
    """ONNX Runtime's results, when each output in `donors` is bound to the memory of the input that it names."""
    session = onnxruntime.InferenceSession(file)
    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x.copy()) for name, x in inputs.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for port in session.get_outputs():
        if port.name in donors:
            binding.bind_ortvalue_output(port.name, values[donors[port.name]])
        else:
            binding.bind_output(port.name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def command(folder, *arguments):
    return subprocess.run([DAVIT, *arguments], cwd=folder, capture_output=True, text=True, timeout=120, check=False)


def succeed(folder, *arguments):
    done = command(folder, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def python(script):
    """What a script prints, in a process of its own."""
    arguments = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_file(folder, name, inputs, *options):
    np.savez(folder / "in.npz", **inputs)
    succeed(folder, "run", name, *(["--input", "in.npz"] if inputs else []), "--output", "out.npz", *options)
    with np.load(folder / "out.npz") as saved:
        return [saved[f"arr_{n}"] for n in range(len(saved.files))]


def davit(folder, file, inputs, target="cpu"):
    (folder / "model").write_bytes(file)
    return run_file(folder, "model", inputs, "--target", target)


def assert_close(got, want, tolerance=1e-4):
    """Floats may differ by this share of the largest finite one."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind != "f":
        return np.testing.assert_array_equal(got, want)
    largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
    np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=tolerance * largest)


def compare(folder, nodes, calls, constants=None, targets=("cpu",), outputs=None):
    """Compiles one module, in which the axes that differ between the calls are open, and checks each call."""
    dims = {
        name: [n if all(call[name].shape[axis] == n for call in calls) else None for axis, n in enumerate(x.shape)]
        for name, x in calls[0].items()
    }
    file = model(nodes, calls[0], constants, outputs, dims=dims)
    (folder / "model").write_bytes(file)
    for target in targets:
        stored = ["--emit", "ir"] if target in ("interp", "vm") else ["--target", target]
        succeed(folder, "compile", "model", "-o", "model.dvm", *stored)
        for inputs in calls:
            results = run_file(folder, "model.dvm", inputs, "--target", target)
            for got, want in zip(results, onnx_runtime(file, inputs), strict=True):
                assert_close(got, want)


def refusal(folder, file):
    (folder / "model").write_bytes(file)
    done = command(folder, "compile", "model", "-o", "model.dvm")
    assert done.returncode == 1, done.stderr
    return done.stderr
