"""Finding CuPy, a driver and a device, and saying which of them is missing."""

import os
from typing import Any

from arraysplit_cli.errors import Refusal, count_text

_INSUFFICIENT_DRIVER, _STUB_LIBRARY, _NO_DEVICE = 35, 34, 100
_OR_CPU = "or use --backend cpu."


def find_cupy(device: int) -> Any:
    """The module `cupy`, once it is known to see `device`."""
    cupy = _imported()
    count = _device_count(cupy.cuda.runtime)
    if count == 0:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hidden = "" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})"
        raise Refusal(
            f"CuPy finds a driver, but no CUDA device{hidden}. "
            f"Check that nvidia-smi lists one, {_OR_CPU}"
        )
    if device >= count:
        raise Refusal(
            f"there is no GPU {device}: CuPy finds {count_text(count, 'CUDA device')}. "
            f"Give --device a number below {count}."
        )
    return cupy


def gist(error: BaseException) -> str:
    """The last line that says something: CuPy frames the cause in paragraphs of advice."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip("= \t")]
    return lines[-1].rstrip(".") if lines else type(error).__name__


def _imported() -> Any:
    try:
        import cupy
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise Refusal(
                "--backend gpu needs CuPy, which is not installed. Install it with "
                "pip install cupy-cuda13x, or cupy-cuda12x if nvidia-smi shows CUDA 12."
            ) from error
        raise Refusal(
            f"CuPy is installed, but does not load: {gist(error)}. "
            f"Install the one CuPy package that matches your CUDA version, {_OR_CPU}"
        ) from error
    return cupy


def _device_count(runtime: Any) -> int:
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            return 0
        if error.status not in (_INSUFFICIENT_DRIVER, _STUB_LIBRARY):
            raise Refusal(
                f"CuPy cannot reach the NVIDIA driver: {gist(error)}. "
                f"Check that nvidia-smi works, {_OR_CPU}"
            ) from error
        # CUDA blames an old driver even where there is none.
        if error.status == _INSUFFICIENT_DRIVER and (version := runtime.driverGetVersion()):
            raise Refusal(
                f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, which "
                "is too old for this CuPy. Update the driver, or install CuPy for that version."
            ) from error
        raise Refusal(
            "CuPy finds no NVIDIA driver on this machine. "
            f"Install one (in a container, pass the GPU in), {_OR_CPU}"
        ) from error
