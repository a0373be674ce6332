"""Training on a GPU. Kernel launches dominate a small network's update, so it runs as one CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

NUM_WARMUP_CALLS = 3  # in which the libraries select their kernels and allocate memory

TensorFunction = Callable[..., tuple[Tensor, ...]]


class CudaGraphFunction:
    """Calls `function` directly on the CPU, and replays it as a CUDA graph on a GPU.

    `function` must run the same operations on tensors of the same shapes at every call. The arguments are
    moved to the device of the last one. On a GPU, each call overwrites the outputs of the previous call.
    """

    def __init__(self, function: TensorFunction) -> None:
        self._function = function
        self._num_calls = 0

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        device = inputs[-1].device
        if device.type != "cuda":
            return self._function(*(tensor.to(device) for tensor in inputs))
        with torch.cuda.device(device):
            if not self._num_calls:
                self._static_inputs = [
                    torch.empty(tensor.shape, dtype=tensor.dtype, device=device) for tensor in inputs
                ]
                self._graph = torch.cuda.CUDAGraph()
                self._side_stream = torch.cuda.Stream()
            for static_input, tensor in zip(self._static_inputs, inputs, strict=True):
                static_input.copy_(tensor)
            if self._num_calls < NUM_WARMUP_CALLS:
                self._warm_up()
            else:
                self._replay_graph()
        self._num_calls += 1
        return self._outputs

    def _warm_up(self) -> None:
        self._side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side_stream):
            self._outputs = self._function(*self._static_inputs)
        torch.cuda.current_stream().wait_stream(self._side_stream)

    def _replay_graph(self) -> None:
        if self._num_calls == NUM_WARMUP_CALLS:  # a capture records the kernels without running them
            with torch.cuda.graph(self._graph, stream=self._side_stream, capture_error_mode="thread_local"):
                self._outputs = self._function(*self._static_inputs)
        self._graph.replay()
