"""Lets pip build the wheel from a checkout. `./x wheel` installs the toolchain, which maturin cannot, and runs maturin."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path


class UnsupportedOperation(Exception):
    """The name by which pip and its kind know that there is no source distribution."""


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    # These are how pip isolates this process, and would hide the tools' own environment from them.
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PIP_BUILD_TRACKER")}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["./x", "wheel", folder], env=variables, check=True)
        (wheel,) = Path(folder).iterdir()
        shutil.move(wheel, wheel_directory)
        return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("install from a wheel, or from the repository")
