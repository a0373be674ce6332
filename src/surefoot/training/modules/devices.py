"""Validation of the device that training runs on."""

import re

import torch

from surefoot.common.arguments import format_argument
from surefoot.common.errors import SurefootError


def parse_device(name: str) -> torch.device:
    """Return the device called `name`. Raise SurefootError if it is unknown or not available."""
    name = name.lower()
    if not re.fullmatch(r"cpu|cuda(:\d{1,2})?", name):
        raise SurefootError(f"unknown device {name!r}; choose cpu, cuda or cuda:NUMBER")
    device = torch.device(name)
    num_gpus = torch.cuda.device_count()
    if device.type == "cuda" and (device.index or 0) >= num_gpus:
        raise SurefootError(
            f"PyTorch finds {num_gpus} CUDA devices, so it cannot use {name}; "
            f"leave out {format_argument('device')}"
        )
    return device
