"""The floating-point type of matrix products in training. Parameters are always float32."""

import functools

import torch

# bfloat16 products are four times faster on a CPU that implements them, and far slower on any other.
CPU_DTYPE = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` implements it in hardware, and float32 otherwise."""
    return get_cuda_compute_dtype(device) if device.type == "cuda" else CPU_DTYPE


@functools.cache
def get_cuda_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 from compute capability 8.0. Older GPUs emulate it, more slowly than float32."""
    major_version, _ = torch.cuda.get_device_capability(device)
    return torch.bfloat16 if major_version >= 8 else torch.float32
