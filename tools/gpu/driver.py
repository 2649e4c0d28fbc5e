"""Says why there is no GPU, if so. It runs before anything is installed or built."""

import ctypes

NO_DEVICE = 100


def why_no_gpu() -> str | None:
    try:
        code = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError as error:
        return f"there is no NVIDIA driver ({error})"
    if code == NO_DEVICE:
        return "the NVIDIA driver finds no GPU"
    return f"the NVIDIA driver fails with CUDA error {code}" if code else None
