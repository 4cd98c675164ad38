"""A second look at each box, in the pixels. A small box is only a cell or two of a feature map."""

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from sgp.batch import Batch
from sgp.models.layers.convolution import conv_block

SIDE, MARGIN = 32, 1.35  # a view has this many pixels a side, and this many times its box's size
SHEAR = 0.06  # the spread of a view's tilt, in training
LEAST_CONTRAST = 4  # grey levels; keeps the noise of a blank view small


class CloseUp(nn.Module):
    """It labels each box by itself. It errs on other boxes than a detector does, so the two are better together."""

    def __init__(self, width: int, num_labels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(conv_block(3, 24, stride=2), conv_block(24, 48, stride=2), conv_block(48, 48)),
            *(conv_block(48, 64, stride=2), nn.Flatten(), nn.Linear(64 * (SIDE // 8) ** 2, width)),
        )
        self.size = nn.Linear(2, width)
        self.labels = nn.Sequential(nn.ReLU(), nn.Linear(width, num_labels))

    def forward(self, batch: Batch, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Features [N, D] and label logits [N, C] of boxes [N, 4], which are fractions of the canvas."""
        assert batch.images is not None and batch.images.pixels is not None
        steps = MARGIN * ((torch.arange(SIDE, device=boxes.device) + 0.5) * 2 / SIDE - 1)
        grid = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).flatten(0, 1)  # [SIDE * SIDE, 2]
        if self.training:
            grid = grid + grid.flip(-1) * SHEAR * torch.randn_like(boxes[:, None, :2])
        sides = boxes[:, 2:] - boxes[:, :2]
        points = (boxes[:, :2] + boxes[:, 2:] - 1)[:, None] + sides[:, None] * grid  # from -1 to 1 over the canvas
        of_images = zip(batch.images.pixels.to(boxes.dtype), batch.packing.by_image(points), strict=True)
        views = torch.cat(
            [grid_sample(image[None], own[None], "bilinear", "border", False)[0] for image, own in of_images], 1
        ).transpose(0, 1)  # [N, 3, SIDE * SIDE]
        views = views - views.mean((1, 2), keepdim=True)
        views = views / (views.square().mean((1, 2), keepdim=True).sqrt() + LEAST_CONTRAST)
        features = self.layers(views.unflatten(2, (SIDE, SIDE))) + self.size(sides.clamp(min=1e-3).log() + 3)
        return features, self.labels(features)
