"""The whole pipeline for one image as a single module of tensors, which is what `sgp export` traces.

Tracing needs fixed shapes, but the number of boxes varies. So the boxes are padded to M = `detector.max_boxes`, as
training pads a batch for CUDA graphs, and the padding is cut from the outputs.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from sgp.batch import Batch, Features, Packing, map_tensors, pair_position
from sgp.evaluation import ranking
from sgp.models.detectors.token_detector import Detector
from sgp.models.inputs import pooled_features, predict
from sgp.runs.detectors import BoxFinder

OUTPUTS = ("boxes", "labels", "label_scores", "relations", "relation_scores", "triple_scores")


class OnnxNetwork(nn.Module):
    def __init__(self, finder: BoxFinder, debias: float) -> None:
        super().__init__()
        assert isinstance(finder.detector, Detector) and finder.settings.max_boxes
        self.finder, self.detector, self.model, self.debias = finder, finder.detector, finder.model, debias
        self.shares_maps, boxes = finder.shares_maps, finder.settings.max_boxes
        self.nodes = boxes + 1  # padding pairs need a padding box
        packings = [Packing.of([count], (self.nodes, boxes * (boxes - 1))) for count in range(self.nodes)]
        self.packing_by_count = map_tensors(lambda *columns: torch.stack(columns).int(), *packings)
        self.every_pair = Packing.of([self.nodes])

    @property
    def input_sizes(self) -> dict[str, int]:
        """The side of each image input. There are two only if the model's backbone has another than the detector's."""
        size, backbone = self.detector.backbone.settings.size, self.model.backbone
        differs = backbone is not None and backbone.settings.size != size
        return {"pixels": size} | ({"relation_pixels": backbone.settings.size} if backbone and differs else {})

    def forward(self, image_size: Tensor, *pixels: Tensor) -> tuple[Tensor, ...]:
        """`OUTPUTS`, from the image's size [2] and its resized pixels [S, S, 3] for each of `input_sizes`."""
        first, last = (each.permute(2, 0, 1)[None] for each in (pixels[0], pixels[-1]))
        maps = self.detector.backbone.feature_map(first)
        candidates = [each[0] for each in self.detector.candidates(maps)]
        batch = self._padded(*self.finder.select(candidates, image_size.float()), image_size.float())
        if (backbone := self.model.backbone) is not None:
            batch = replace(
                batch, features=self._features(batch, maps if self.shares_maps else backbone.feature_map(last))
            )
        scores = ranking.debias(predict(self.model, batch), self.model.predicate_log_frequency, self.debias)

        # Each pair's best predicate, in the order of `ranking.rank`. Padding belongs to graph 1, and sorts last.
        packing = batch.packing
        label_scores, labels = scores.entities.exp().max(1)
        relation_scores, predicates = scores.predicates[:, 1:].exp().max(1)
        relations = torch.stack([packing.subject, packing.object, predicates + 1], dim=1)
        triple_scores = label_scores[packing.subject] * label_scores[packing.object] * relation_scores
        order = triple_scores.argsort(descending=True)
        boxes, pairs = (packing.node_graph == 0).nonzero()[:, 0], order[packing.pair_graph[order] == 0]
        of_boxes, of_pairs = (batch.boxes, labels, label_scores), (relations, relation_scores, triple_scores)
        return *(each[boxes] for each in of_boxes), *(each[pairs] for each in of_pairs)

    def _padded(self, boxes: Tensor, labels: Tensor, scores: Tensor, image_size: Tensor) -> Batch:
        def pad(rows: Tensor) -> Tensor:
            return torch.cat([rows, rows.new_zeros(self.nodes, *rows.shape[1:])])[torch.arange(self.nodes)]

        count = pad(torch.ones_like(labels)).sum()[None]
        packing = map_tensors(lambda table: table.index_select(0, count)[0].long(), self.packing_by_count)
        return Batch(packing, pad(boxes), image_size.expand(self.nodes, 2), pad(labels), box_scores=pad(scores))

    def _features(self, batch: Batch, maps: Tensor) -> Features:
        """Pooling takes no padded batch, so the padding boxes are pooled as real ones."""
        features = pooled_features(self.model, replace(batch, packing=self.every_pair, maps=maps))
        rows = pair_position(batch.packing.subject, batch.packing.object, torch.tensor(self.nodes))
        return replace(features, unions=features.unions[rows.clamp(max=len(features.unions) - 1)])
