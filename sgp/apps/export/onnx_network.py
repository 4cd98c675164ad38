"""The whole pipeline for one image as a single module of tensors, which is what `sgp export` traces.

Tracing needs fixed shapes, but the number of boxes varies. So the boxes are padded to M = `detector.max_boxes`, as
training pads a batch for CUDA graphs, and the padding is cut from the outputs.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from sgp.batch import Batch, Images, Packing, map_tensors
from sgp.data.examples import Canvas
from sgp.data.packer import without_boxes
from sgp.evaluation.ranking import best_of_each_pair
from sgp.models.network import SceneGraphNet

OUTPUTS = ("boxes", "labels", "label_scores", "relations", "relation_scores", "triple_scores")


class OnnxNetwork(nn.Module):
    def __init__(self, net: SceneGraphNet, debias: float, tde: bool) -> None:
        super().__init__()
        self.net, self.debias, self.tde, boxes = net, debias, tde, net.selection.settings.max_boxes or 0
        self.nodes = boxes + 1  # padding pairs need a padding box
        packings = [Packing.of([count], (self.nodes, boxes * (boxes - 1))) for count in range(self.nodes)]
        self.packing_by_count = map_tensors(lambda *columns: torch.stack(columns).int(), *packings)
        self.format = net.image_format(for_boxes=True)
        self.no_boxes = without_boxes(self.format(None, (1, 1)))

    @property
    def canvases(self) -> dict[str, Canvas]:
        """Of each image input. There are two only if the relation model's backbone has another than the detector's."""
        first, second = self.format.box_canvas or self.format.canvas, self.format.canvas
        assert first is not None
        return {"pixels": first} | ({"relation_pixels": second} if second and second != first else {})

    def forward(self, image_size: Tensor, *pixels: Tensor) -> tuple[Tensor, ...]:
        """`OUTPUTS`, from the image's size [2] and its pixels [H, W, 3] on each of `canvases`."""
        inputs = [_images(image_size, *each) for each in zip(pixels, self.canvases.values(), strict=True)]
        images = replace(inputs[-1], for_boxes=inputs[0] if self.format.box_canvas else None)
        batch = self.net.with_maps(replace(self.no_boxes, images=images))
        (found,) = self.net.selection.select(self.net.box_candidates(batch))
        batch, scores = self.net(self._padded(batch, *found), debias=self.debias, tde=self.tde)
        labels, label_scores, *of_pairs = best_of_each_pair(batch.packing, scores)
        boxes = (batch.packing.node_graph == 0).nonzero()[:, 0]
        return batch.boxes[boxes], labels[boxes], label_scores[boxes], *of_pairs

    def _padded(self, batch: Batch, boxes: Tensor, labels: Tensor, scores: Tensor) -> Batch:
        def pad(rows: Tensor) -> Tensor:
            return torch.cat([rows, rows.new_zeros(self.nodes, *rows.shape[1:])])[torch.arange(self.nodes)]

        assert batch.images is not None
        count = pad(torch.ones_like(labels)).sum()[None]
        packing = map_tensors(lambda table: table.index_select(0, count)[0].long(), self.packing_by_count)
        sizes = batch.images.sizes.expand(self.nodes, 2)
        return Batch(packing, pad(boxes), sizes, pad(labels), batch.images, box_scores=pad(scores))


def _images(size: Tensor, pixels: Tensor, canvas: Canvas) -> Images:
    """`Canvas.covered`, on tensors."""
    size, whole = size.float(), torch.tensor([canvas.width, canvas.height])
    covered = (size * (whole / size).min()).round().clamp(min=1) if canvas.keep_aspect else whole
    return Images(size[None], (covered / whole)[None], pixels.permute(2, 0, 1)[None])
