"""Options and settings. All but the threads, the seed and the overrides of dimensions are accepted, and change nothing."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass, field
from typing import Any

from . import _errors

CPU = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(eq=False)
class SessionOptions:
    #: How many threads share a call. 0 stands for all the cores that the process may use.
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _dims: dict[str, int] = field(default_factory=dict, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        """Compiles the model for only this extent of the dimension."""
        self._dims[name] = extent

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int) -> None:
        """The dimension stays open."""

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the session's options have no entry `{key}`")
        return self._entries[key]

    def register_custom_ops_library(self, path: str) -> None:
        """The library is not opened, so a model that has one of its ops is refused."""

    def add_initializer(self, *_arguments: Any) -> None:
        """Refused, since passing it over would change the answers."""
        raise _errors.NotImplemented("initializers cannot be given in the options; `davit.compile` takes `weights`")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer


@dataclass(eq=False)
class RunOptions:
    #: Refuses calls that have not begun.
    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the call's options have no entry `{key}`")
        return self._entries[key]


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def set_seed(seed: int) -> None:
    """Seeds the random ops of the sessions that are made from now on. Their numbers are not ONNX Runtime's."""
    os.environ["DAVIT_SEED"] = str(seed % 2**62)


def _accept(*_arguments: Any, **_options: Any) -> None:
    """Davit has no log, no telemetry and no libraries to load."""


get_all_providers = get_available_providers
set_default_logger_severity = set_default_logger_verbosity = _accept
disable_telemetry_events = enable_telemetry_events = preload_dlls = _accept
