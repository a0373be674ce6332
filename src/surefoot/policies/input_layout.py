"""The arrangement of an imported network's input vector. Each alias is a key of the saved form."""

import numpy as np
import pydantic
from pydantic import Field, FiniteFloat

CLOCK_SOURCE = "clock[{}]"  # the source name of one of the gait clock's outputs


class InputBlock(pydantic.BaseModel, frozen=True, extra="forbid"):
    """One observation term of a trainer: clip(source - offset, low, high) * scale, for each of `sources`.

    A source is a signal, `command.NAME`, a `CLOCK_SOURCE`, or `ACTUATOR.ctrl` for the network's previous
    output for that actuator. `history` is the number of frames of the term that the network reads.
    """

    name: str = Field(alias="name")
    sources: tuple[str, ...] = Field(alias="sources")
    offset: tuple[FiniteFloat, ...] = Field(alias="offset")
    scale: tuple[FiniteFloat, ...] = Field(alias="scale")
    clip: tuple[FiniteFloat, FiniteFloat] = Field(alias="clip")
    history: int = Field(alias="history", ge=1)

    @pydantic.model_validator(mode="after")
    def _check_lengths(self) -> "InputBlock":
        if not len(self.sources) == len(self.offset) == len(self.scale):
            raise ValueError("sources, offset and scale differ in length")
        return self


class InputLayout(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The blocks of a frame, the order of the history, and the gait clock.

    Attributes:
        is_frame_major: Whether the input is frame after frame. Otherwise it is each block's history in turn.
        is_newest_first: Whether the history begins with the current frame.
        starts_with_zeros: Whether an episode's history starts as zeros, and not as its first frame.
        clock_cycles: The number of gait cycles in the observation spec's `clock_period`.
        clock_phases: Each clock output is sin(2 pi (elapsed cycles + its phase)).
        clock_rest_values: The clock's outputs while the norm of the commands is below `min_command`.
    """

    blocks: tuple[InputBlock, ...] = Field(alias="blocks", min_length=1)
    is_frame_major: bool = Field(alias="is_frame_major")
    is_newest_first: bool = Field(alias="is_newest_first")
    starts_with_zeros: bool = Field(alias="starts_with_zeros")
    clock_cycles: int = Field(alias="clock_cycles", ge=0)
    clock_phases: tuple[FiniteFloat, ...] = Field(alias="clock_phases")
    clock_rest_values: tuple[FiniteFloat, ...] = Field(alias="clock_rest_values")
    min_command: FiniteFloat = Field(alias="min_command")

    @property
    def history(self) -> int:
        """The longest history of any block, in frames."""
        return max(block.history for block in self.blocks)

    def compute_input_indices(self) -> np.ndarray:
        """Return each input's index (input_dim,) in the `history` concatenated frames, oldest first."""
        block_ids = np.concatenate(
            [np.full(len(block.sources), index) for index, block in enumerate(self.blocks)]
        )
        ages, block_ids = np.meshgrid(np.arange(self.history)[::-1], block_ids, indexing="ij")
        is_read = ages < np.array([block.history for block in self.blocks])[block_ids]
        frame_ranks = (ages if self.is_newest_first else -ages)[is_read]
        keys = (block_ids[is_read], frame_ranks)
        return np.flatnonzero(is_read)[np.lexsort(keys if self.is_frame_major else keys[::-1])]
