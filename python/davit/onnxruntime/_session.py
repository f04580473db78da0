"""The session: a compiled model behind ONNX Runtime's methods."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from davit._arrays import NAMES
from davit._compile import Content, locate
from davit._errors import Error, InvalidError, UnsupportedError
from davit._model import Port

from . import _errors
from ._opening import Opened
from ._options import CPU, RunOptions, SessionOptions
from ._ports import ModelMetadata, NodeArg, labelled, metadata, node_arg
from ._values import IOBinding, OrtValue

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]


class InferenceSession:
    """An ONNX model, from its path or its bytes, compiled for this machine's processor."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | Content,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **_options: Any,
    ) -> None:
        source = locate(path_or_bytes)
        # Libraries read these three, private though they are.
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self.set_providers(providers, provider_options)
        opened = Opened(source, self._sess_options)
        self._run, interface, model = opened.run, opened.interface, opened.model

        def describe(declared: Sequence[Any], ports: Sequence[Port | None]) -> list[NodeArg]:
            return [
                node_arg(x, port.dtype.name if port else NAMES.get(x["element"], "undefined"), port, opened.dims)
                for x, port in zip(declared, ports or [None] * len(declared), strict=True)
            ]

        self._inputs_meta = describe(interface["inputs"], model.inputs if model else ())
        self._outputs_meta = describe(interface["outputs"], model.outputs if model else ())
        self._model_meta = metadata(interface["metadata"])
        self._input_names = dict.fromkeys(port.name for port in self._inputs_meta)
        self._positions = {port.name: n for n, port in enumerate(self._outputs_meta)}
        self._labels = [(n, port["labels"]) for n, port in enumerate(interface["outputs"]) if port["labels"]]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Gives the outputs of these names, or all of them. An input is an array, an `OrtValue` or a list."""
        results = self._call(input_feed, None, run_options)
        return [results[self._position(name)] for name in output_names] if output_names else results

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = {name: value._value for name, value in input_dict_ort_values.items()}
        return [OrtValue(result) for result in self.run(output_names, feed, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then gives `callback` the results, `user_data`, and the error's text or ''."""

        def work(feed: Mapping[str, Any]) -> None:
            try:
                results, failure = self.run(output_names, feed, run_options), ""
            except (Error, ValueError) as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._outputs:
            raise _errors.InvalidArgument("no output is bound")
        out: list[Any] = [False] * len(self._outputs_meta)
        for name, value in iobinding._outputs.items():
            out[self._position(name)] = value._value if value else False
        results = self._call(iobinding._inputs, out, run_options)
        outputs = iobinding._outputs.items()
        iobinding._results = {name: OrtValue(results[self._positions[name]]) for name, value in outputs if not value}

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none: every initializer is a constant."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        """Warns of any provider but the CPU's, which runs in its place."""
        for provider in [providers] if isinstance(providers, str) else providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != CPU:
                warnings.warn(f"the provider {name} is not available, so {CPU} runs the model", stacklevel=3)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """No profile is written. `davit bench --profile` makes one."""
        return ""

    def _position(self, output: str) -> int:
        if output not in self._positions:
            raise _errors.InvalidArgument(f"the model has no output `{output}`, but only {', '.join(self._positions)}")
        return self._positions[output]

    def _call(self, feed: Mapping[str, Any], out: list[Any] | None, options: RunOptions | None) -> list[Any]:
        if feed.keys() != self._input_names.keys():
            if missing := [name for name in self._input_names if name not in feed]:
                raise ValueError(f"the inputs {missing} are missing from the feed, which has {list(feed)}")
            unknown = next(name for name in feed if name not in self._input_names)
            raise _errors.InvalidArgument(
                f"the model has no input `{unknown}`, but only {', '.join(self._input_names)}"
            )
        if options and options.terminate:
            raise _errors.Fail("the call's options have `terminate` set")
        try:
            results = self._run([feed[name] for name in self._input_names], out)
        except Error as error:
            kinds = {InvalidError: _errors.InvalidArgument, UnsupportedError: _errors.NotImplemented}
            raise _errors._as(kinds.get(type(error), _errors.Fail), error) from None
        for position, labels in self._labels:
            results[position] = labelled(results[position], labels)
        return results
