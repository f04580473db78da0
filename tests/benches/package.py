"""Measures the Python package beside its peers. Run it with `./x python`, or in an environment that has the wheel.

call            one call of a one-op model, beside ONNX Runtime
memory MODEL    the peak memory of a process that opens an ONNX file and calls it on the arrays of INPUTS.npz
jax             a Flax network through `davit.jit`, beside `jax.jit`; it needs flax
torch           ResNet-18 through `torch.compile`, beside eager PyTorch; it needs torchvision
"""

import argparse
import functools
import importlib
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

ENGINES = ["onnxruntime", "davit.onnxruntime"]
ROUNDS, TURN_SECONDS = 5, 0.3


def race(title: str, calls: Mapping[str, Callable[[], object]], repeats: int = 1) -> None:
    """The calls take turns, and each counts with the median of its best turn."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(ROUNDS):
        for name, call in calls.items():
            # Long enough for the other's threads to stop spinning.
            time.sleep(0.1)
            times, end = [], time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < end:
                for _ in range(repeats):
                    call()
                times.append((time.perf_counter() - start) / repeats)
            best[name] = min(best[name], statistics.median(times))
    print(f"{title}: " + ", ".join(f"{name} {1e3 * seconds:.4g} ms" for name, seconds in best.items()))


def call(_: argparse.Namespace) -> None:
    import onnx.parser

    import davit

    for shape in ["4", "n"]:
        text = f'<ir_version: 10, opset_import: ["": 21]> g (float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}'
        file, feed = onnx.parser.parse_model(text).SerializeToString(), {"x": np.ones(4, np.float32)}
        sessions = {engine: importlib.import_module(engine).InferenceSession(file) for engine in ENGINES}
        calls = {name: functools.partial(session.run, None, feed) for name, session in sessions.items()}
        race(f"Relu of [{shape}]", calls | {"davit.Model": functools.partial(davit.compile(file), feed["x"])}, 100)


def memory(options: argparse.Namespace) -> None:
    if options.engine:
        session = importlib.import_module(options.engine).InferenceSession(options.model)
        for inputs in options.inputs:
            session.run(None, dict(np.load(inputs)))
        # What this process inherited counts in `ru_maxrss` too, so the parent imports neither engine.
        return print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    with tempfile.TemporaryDirectory() as cache:
        for name, engine in zip([ENGINES[0], "compiling", "from the cache"], [*ENGINES, ENGINES[1]], strict=True):
            line = [sys.executable, *sys.argv, "--engine", engine]
            print(name, int(subprocess.check_output(line, env=os.environ | {"DAVIT_CACHE": cache})), "MiB")


def flax(_: argparse.Namespace) -> None:
    import jax
    from flax import linen as nn

    import davit

    def block(x: jax.Array) -> jax.Array:
        x += nn.MultiHeadDotProductAttention(6)(nn.LayerNorm()(x))
        return x + nn.Dense(384)(nn.gelu(nn.Dense(1536)(nn.LayerNorm()(x))))

    class Transformer(nn.Module):  # type: ignore[misc]
        @nn.compact  # type: ignore[untyped-decorator]
        def __call__(self, picture: jax.Array) -> jax.Array:
            x = nn.Conv(384, (16, 16), 16)(picture).reshape(len(picture), -1, 384)
            for _ in range(6):
                x = block(x)
            return nn.Dense(1000)(x.mean(axis=1))

    module, x = Transformer(), jax.random.normal(jax.random.key(0), (1, 224, 224, 3))
    params = module.init(jax.random.key(1), x)
    functions = {"passed": (module.apply, (params, x)), "closed over": (functools.partial(module.apply, params), (x,))}
    for title, (function, arguments) in functions.items():
        calls = {
            jit.__module__.split(".")[0]: functools.partial(jit(function), *arguments) for jit in (jax.jit, davit.jit)
        }
        np.testing.assert_allclose(calls["davit"](), calls["jax"](), atol=1e-4)
        race(f"A vision transformer, its weights {title}", {name: ready(call) for name, call in calls.items()})


def ready(call: Callable[[], Any]) -> Callable[[], object]:
    return lambda: call().block_until_ready()


def resnet(_: argparse.Namespace) -> None:
    import torch
    import torchvision

    module, x = torchvision.models.resnet18().eval(), torch.randn(1, 3, 224, 224)
    fast = torch.compile(module, backend="davit", fullgraph=True)
    with torch.no_grad():
        torch.testing.assert_close(fast(x), module(x), rtol=0, atol=1e-4)
        race("ResNet-18", {"eager": lambda: module(x), "davit": lambda: fast(x)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    benchmarks = {"call": call, "memory": memory, "jax": flax, "torch": resnet}
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("model", nargs="?")
    parser.add_argument("inputs", nargs="*", metavar="INPUTS.npz")
    parser.add_argument("--engine", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.benchmark == "memory" and not options.model:
        parser.error("memory needs a model")
    benchmarks[options.benchmark](options)


if __name__ == "__main__":
    main()
