"""The optimizer of every trainer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from surefoot.nn.serialization import SavedMembers, SavedModule

BETA1 = 0.9
BETA2 = 0.999
EPSILON = 1e-8

LearningRate = float | Tensor  # only a tensor can change between the replays of a CUDA graph


class AdamState(SavedModule):
    """Adam's moment estimates and step count for one parameter."""

    def __init__(self, parameter: Tensor) -> None:
        super().__init__()
        self.exp_avg = nn.Buffer(torch.zeros_like(parameter))
        self.exp_avg_sq = nn.Buffer(torch.zeros_like(parameter))
        self.step = nn.Buffer(parameter.new_zeros(1))

    def get_saved_members(self) -> SavedMembers:
        return {"mean": self.exp_avg, "square": self.exp_avg_sq, "steps": self.step}


class Adam(SavedModule):
    """Fused Adam on the parameters of `module`, with optional gradient clipping.

    Its state is held in buffers, so the module that owns it saves it and moves it between devices. It calls
    PyTorch's functional Adam, since the `torch.optim.Adam` class spends two seconds importing the compiler.
    """

    def __init__(self, module: nn.Module, max_grad_norm: float | None = None) -> None:
        super().__init__()
        self._iterate_parameters = module.parameters  # holding the module would register it as a child
        self._max_grad_norm = max_grad_norm
        self.states = tuple(AdamState(parameter) for parameter in module.parameters())
        self._state_modules = nn.ModuleList(self.states)
        self._cache_tensors()

    def get_saved_members(self) -> SavedMembers:
        return {"each": self._state_modules}

    @property
    def num_steps(self) -> int:
        return int(self.states[0].step)

    def get_parameters(self) -> list[Tensor]:
        """Return the parameters of the module, on its current device."""
        if self._steps[0] is not self.states[0].step:  # `Module.to` has replaced the tensors
            self._cache_tensors()
        return self._cached_parameters

    def clear_gradients(self) -> None:
        for parameter in self.get_parameters():
            parameter.grad = None

    def step(self, learning_rate: LearningRate) -> None:
        """Update the parameters from their `grad`. Raise ValueError if one has none."""
        parameters = self.get_parameters()
        gradients = [gradient for parameter in parameters if (gradient := parameter.grad) is not None]
        if len(gradients) != len(parameters):
            raise ValueError(
                f"the loss depends on only {len(gradients)} of the optimizer's {len(parameters)} parameters"
            )
        if self._max_grad_norm is not None:
            nn.utils.clip_grad_norm_(parameters, self._max_grad_norm)
        with torch.no_grad():
            adam(
                params=parameters,
                grads=gradients,
                exp_avgs=self._exp_avgs,
                exp_avg_sqs=self._exp_avg_sqs,
                max_exp_avg_sqs=[],
                state_steps=self._steps,
                fused=True,
                capturable=parameters[0].is_cuda,
                amsgrad=False,
                beta1=BETA1,
                beta2=BETA2,
                lr=learning_rate,
                weight_decay=0.0,
                eps=EPSILON,
                maximize=False,
            )

    def _cache_tensors(self) -> None:
        """Collect the tensors into lists, since looking them up in their modules at each step is slow."""
        self._cached_parameters: list[Tensor] = list(self._iterate_parameters())
        self._exp_avgs: list[Tensor] = [state.exp_avg for state in self.states]
        self._exp_avg_sqs: list[Tensor] = [state.exp_avg_sq for state in self.states]
        self._steps: list[Tensor] = [state.step for state in self.states]


def step_optimizers(optimizers: Sequence[Adam], loss: Tensor, learning_rate: LearningRate) -> None:
    """Take one step of each optimizer on `loss`. No other parameter's gradient is computed."""
    parameters = [parameter for optimizer in optimizers for parameter in optimizer.get_parameters()]
    for optimizer in optimizers:
        optimizer.clear_gradients()
    loss.backward(inputs=parameters)
    for optimizer in optimizers:
        optimizer.step(learning_rate)
