"""The convolutional encoder of one image."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from surefoot.common.errors import SurefootError
from surefoot.nn import SavedMembers, SavedModule, create_orthogonal_mlp, get_compute_dtype

PATCH_SIZE = 4  # pixels
CHANNELS = (16, 32, 48)  # after the patch embedding and after each convolution
MAX_COLOR_CHANNELS = 4  # a longer last axis is the width of a grayscale image
NUM_ATTENTION_HEADS = 4
ATTENTION_LOGIT_SCALE = 4
PIXEL_SCALE = 64
HIDDEN_SIZE = 128


class CnnEncoder(SavedModule):
    """A small CNN. Its first layer is a linear patch embedding, which is faster than a convolution on a CPU.

    Without `attention`, an MLP reads the flattened feature map. With it, the MLP reads each head's pooled
    features and its expected position, which locates a small object to a fraction of a pixel.
    """

    def __init__(self, image_shape: Sequence[int], latent_dim: int, attention: bool) -> None:
        super().__init__()
        has_color_axis = len(image_shape) > 2 and image_shape[-1] <= MAX_COLOR_CHANNELS
        *stack_shape, height, width, num_colors = image_shape if has_color_axis else (*image_shape, 1)
        if min(height, width) < 2 * PATCH_SIZE:
            raise SurefootError(
                f"images of {height} x {width} pixels are too small for a CNN, which needs at least "
                f"{2 * PATCH_SIZE} x {2 * PATCH_SIZE}; give the observation as floats"
            )
        stack_size = math.prod(stack_shape)
        self._image_shape = (stack_size, height, width, num_colors)
        self.patch_embedding = nn.Linear(stack_size * PATCH_SIZE**2 * num_colors, CHANNELS[0])
        self.background_patch = nn.Buffer(torch.zeros(self.patch_embedding.in_features))
        first_conv = nn.Conv2d(CHANNELS[0], CHANNELS[1], kernel_size=4, stride=2, padding=1)
        second_conv = (
            nn.Conv2d(CHANNELS[1], CHANNELS[2], kernel_size=1)
            if attention
            else nn.Conv2d(CHANNELS[1], CHANNELS[2], kernel_size=3, stride=2, padding=1)
        )
        self.convolutions = nn.Sequential(
            first_conv, nn.ReLU(inplace=True), second_conv, nn.ReLU(inplace=True)
        )
        for layer in (self.patch_embedding, first_conv, second_conv):
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        self.convolutions.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        example = torch.zeros(1, CHANNELS[0], height // PATCH_SIZE, width // PATCH_SIZE)
        grid_shape = self.convolutions(example).shape[2:]
        self.cell_positions = nn.Buffer(
            torch.cartesian_prod(*(torch.linspace(-2, 2, size) for size in grid_shape))
        )
        self.attention_heads = nn.Linear(CHANNELS[-1], NUM_ATTENTION_HEADS) if attention else None
        pooled_dim = (
            NUM_ATTENTION_HEADS * (CHANNELS[-1] + 2) if attention else grid_shape.numel() * CHANNELS[-1]
        )
        self.output_mlp = create_orthogonal_mlp([pooled_dim, HIDDEN_SIZE, latent_dim])

    def get_saved_members(self) -> SavedMembers:
        return {
            "patches": self.patch_embedding,
            "background": self.background_patch,
            "layers": self.convolutions,
            "places": self.cell_positions,
            "heads": self.attention_heads,
            "out": self.output_mlp,
        }

    def fit_background(self, images: Tensor) -> None:
        """Set the patch that is subtracted from every input to the median patch of `images`."""
        self.background_patch.copy_(self._extract_patches(images).flatten(0, 2).median(dim=0).values)

    def forward(self, images: Tensor) -> Tensor:
        """Return latents (batch_size, latent_dim). `images` are uint8, or floats in [0, 255] for export."""
        dtype = get_compute_dtype(images.device) if images.dtype == torch.uint8 else torch.float32
        weight = self.patch_embedding.weight / PIXEL_SCALE
        bias = self.patch_embedding.bias - weight @ self.background_patch
        with torch.autocast("cpu", enabled=dtype != torch.float32):
            embeddings = functional.linear(self._extract_patches(images).to(dtype), weight, bias).relu()
            cells = self.convolutions(embeddings.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1, 2)
            if self.attention_heads is None:
                return self.output_mlp(cells.flatten(1))
            logits = ATTENTION_LOGIT_SCALE * self.attention_heads(cells)
            attention_weights = logits.transpose(1, 2).float().softmax(-1)
            pooled_features = (attention_weights @ cells).float()
        positions = attention_weights @ self.cell_positions
        return self.output_mlp(torch.cat([pooled_features, positions], dim=-1).flatten(1))

    def _extract_patches(self, images: Tensor) -> Tensor:
        """Return (batch_size, num_rows, num_columns, patch_dim). Incomplete patches are cropped."""
        stack_size, height, width, num_colors = self._image_shape
        num_rows = height // PATCH_SIZE
        num_columns = width // PATCH_SIZE
        images = images.reshape(-1, stack_size, height, width * num_colors)
        if height % PATCH_SIZE or width % PATCH_SIZE:
            images = images[:, :, : num_rows * PATCH_SIZE, : num_columns * PATCH_SIZE * num_colors]
        is_packed = images.dtype == torch.uint8
        if is_packed:  # the permutation is faster on four bytes at a time
            images = images.contiguous().view(torch.int32)
        patch_row_size = num_colors * (1 if is_packed else PATCH_SIZE)
        patches = images.reshape(-1, stack_size, num_rows, PATCH_SIZE, num_columns, patch_row_size)
        patches = patches.permute(0, 2, 4, 1, 3, 5).flatten(3)
        return patches.contiguous().view(torch.uint8) if is_packed else patches
