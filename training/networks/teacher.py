"""The teacher: DINOv2-base (Oquab et al., 2023) under a decoder. It is too slow to bundle, so it only writes labels."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...engine.runtime.file_io import atomic_write
from .imagery import (
    compute_log_quantiles,
    create_conv_block,
    create_heads,
    download_weights,
    normalize_image,
    upsample_nearest,
)

PRETRAINED_MODEL = "facebook/dinov2-base"
CROP_SIZE_CELLS = 384
PATCH_SIZE_PIXELS = 14
# A house must span a few patches, so the image is enlarged until a patch covers this many cells.
PATCH_SIZE_CELLS = 8
PATCHES_PER_SIDE = CROP_SIZE_CELLS // PATCH_SIZE_CELLS
TOKEN_WIDTH = 768
HEAD_COUNT = 12
DEPTH = 12
# The decoder reads the output of every third block.
TAP_INTERVAL = 3
DECODER_WIDTHS = (256, 96)
# From the names in the pretrained file to those here.
PRETRAINED_NAMES = {
    "encoder.layer": "transformer.blocks",
    "embeddings.patch_embeddings.projection": "transformer.embed",
    "embeddings.": "transformer.",
    "attention.attention.": "",
    "attention.output.dense": "project",
    "mlp.": "",
    ".lambda1": "",
    "layernorm": "transformer.norm",
}


class TransformerBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = (nn.LayerNorm(TOKEN_WIDTH, eps=1e-6) for _ in range(2))
        self.query, self.key, self.value, self.project = (nn.Linear(TOKEN_WIDTH, TOKEN_WIDTH) for _ in range(4))
        self.fc1 = nn.Linear(TOKEN_WIDTH, 4 * TOKEN_WIDTH)
        self.fc2 = nn.Linear(4 * TOKEN_WIDTH, TOKEN_WIDTH)
        self.layer_scale1, self.layer_scale2 = (nn.Parameter(torch.ones(TOKEN_WIDTH)) for _ in range(2))

    def forward(self, tokens: Tensor) -> Tensor:
        normalized = self.norm1(tokens)
        query, key, value = (
            layer(normalized).unflatten(2, (HEAD_COUNT, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.layer_scale1 * self.project(attended)
        return tokens + self.layer_scale2 * self.fc2(functional.gelu(self.fc1(self.norm2(tokens))))


class VisionTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Conv2d(3, TOKEN_WIDTH, PATCH_SIZE_PIXELS, PATCH_SIZE_PIXELS)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, TOKEN_WIDTH))
        self.position_embeddings = nn.Parameter(torch.zeros(1, 1 + PATCHES_PER_SIDE**2, TOKEN_WIDTH))
        self.blocks = nn.ModuleList(TransformerBlock() for _ in range(DEPTH))
        self.norm = nn.LayerNorm(TOKEN_WIDTH, eps=1e-6)

    def forward(self, image: Tensor) -> Tensor:
        """The tapped blocks' patch tokens, concatenated as (batch, channel, row, column)."""
        enlarged = functional.interpolate(image, PATCHES_PER_SIDE * PATCH_SIZE_PIXELS, mode="bilinear")
        patches = self.embed(enlarged).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.cls_token.expand(len(image), -1, -1), patches], dim=1) + self.position_embeddings
        taps = []
        for number, block in enumerate(self.blocks, start=1):
            tokens = block(tokens)
            if number % TAP_INTERVAL == 0:
                taps.append(self.norm(tokens[:, 1:]))
        return torch.cat(taps, dim=2).unflatten(1, (PATCHES_PER_SIDE, -1)).permute(0, 3, 1, 2)


class TeacherNetwork(nn.Module):
    """The imagery network's two outputs, for crops of `CROP_SIZE_CELLS`."""

    def __init__(self) -> None:
        super().__init__()
        wide, narrow = DECODER_WIDTHS
        self.transformer = VisionTransformer()
        self.gather = nn.Sequential(
            create_conv_block(DEPTH // TAP_INTERVAL * TOKEN_WIDTH, wide, 1),
            create_conv_block(wide, wide),
            create_conv_block(wide, narrow),
        )
        self.detail = nn.Sequential(create_conv_block(3, 32, 4, stride=2), create_conv_block(32, narrow, 4, stride=2))
        self.merge = nn.Sequential(create_conv_block(narrow, narrow), create_conv_block(narrow, narrow))
        self.footprint, self.height = create_heads(narrow)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        image = normalize_image(image)
        features = self.merge(upsample_nearest(self.gather(self.transformer(image))) + self.detail(image))
        return functional.pixel_shuffle(self.footprint(features), 4), compute_log_quantiles(self.height(features))

    def load_pretrained_weights(self) -> None:
        state = self.state_dict()
        for name, weights in download_weights(PRETRAINED_MODEL).items():
            for old, new in PRETRAINED_NAMES.items():
                name = name.replace(old, new)
            if name.endswith("position_embeddings"):
                weights = _resize_position_embeddings(weights)
            if not name.endswith("mask_token"):
                state[name].copy_(weights)


def export_teacher(network: nn.Module, path: Path) -> None:
    """Save the weights as float16. `network` is converted in place."""
    with atomic_write(path) as temporary_path:
        torch.save(network.half().state_dict(), temporary_path)


def _resize_position_embeddings(embeddings: Tensor) -> Tensor:
    side = round((embeddings.shape[1] - 1) ** 0.5)
    grid = embeddings[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    resized = functional.interpolate(grid, PATCHES_PER_SIDE, mode="bicubic")
    return torch.cat([embeddings[:, :1], resized.flatten(2).transpose(1, 2)], dim=1)
