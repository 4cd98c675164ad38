"""An object detector after OWL-ViT (Minderer et al., 2022): each of the K tokens of a feature map gives one box.

    logit(token, c) = (cos(W token, embedding_c) + shift(token)) x scale(token) + bias_c
    box(token)      = sigmoid(MLP(token) + the logit of the token's own cell)

With backbone=owlvit, the heads start from the pretrained ones and the embeddings from the labels' names, so it detects
before any training. With another backbone, a few convolutions come first, and everything starts from nothing.
"""

import math
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import elu, normalize

from sgp.batch import Batch, Scores, Targets, log_probabilities
from sgp.data import hub
from sgp.data.text.word_vectors import WordVectors
from sgp.errors import SgpError
from sgp.graph import Graphs
from sgp.models.backbones.backbone import Backbone
from sgp.models.base import Model, Parts
from sgp.models.detectors.overlap import iou
from sgp.models.detectors.set_loss import CLASS_WEIGHT, box_losses, focal_losses, hungarian_matching

PROMPT = "a photo of a {}"
# A token's weight in a given box is its IoU with that box and its score, to these powers.
OVERLAP_POWER, SCORE_POWER = 6, 1


class Neck(nn.Module):
    """Dilated convolutions that let a token see its whole object, added to a map that was not trained to detect."""

    def __init__(self, feature_dim: int, width: int, layers: int) -> None:
        super().__init__()
        self.input_norm, self.output_norm = nn.LayerNorm(feature_dim), nn.LayerNorm(feature_dim)
        self.down, self.up = nn.Linear(feature_dim, width), nn.Linear(width, feature_dim)
        self.convolutions = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=2**layer, dilation=2**layer) for layer in range(layers)
        )

    def forward(self, maps: Tensor) -> Tensor:
        """Tokens [G, h, w, D] from maps [G, D, h, w]."""
        tokens = self.input_norm(maps.permute(0, 2, 3, 1))
        hidden = self.down(tokens).permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            hidden = hidden + convolution(hidden.relu())
        return self.output_norm(tokens + self.up(hidden.relu().permute(0, 2, 3, 1)))


class Detector(Model):
    """Given boxes, it labels them. It knows nothing of relations, and gives every pair the training frequencies."""

    builds_on = "backbone"

    def __init__(
        self, parts: Parts, *, width: PositiveInt = 128, layers: NonNegativeInt = 3, matches: PositiveInt = 1
    ) -> None:
        super().__init__(parts)
        if parts.backbone is None:
            raise SgpError("model=detector needs a backbone")
        feature_dim, text_width = parts.feature_dim, parts.backbone.settings.text_width
        self.matches = matches
        self.neck = None if text_width else Neck(feature_dim, width, layers)
        hidden = feature_dim if text_width else width
        self.class_projection = nn.Linear(feature_dim, text_width or width)
        self.logit_shift, self.logit_scale = nn.Linear(feature_dim, 1), nn.Linear(feature_dim, 1)
        self.box_head = nn.Sequential(
            nn.Linear(feature_dim, hidden), nn.GELU(), nn.Linear(hidden, hidden), nn.GELU(), nn.Linear(hidden, 4)
        )
        self.class_embeddings = nn.Parameter(normalize(torch.randn(self.num_labels, text_width or width)))
        self.class_bias = nn.Parameter(torch.zeros(self.num_labels))
        if not text_width:
            self._start_from_nothing()

    @property
    def backbone(self) -> Backbone:
        assert self.own_backbone is not None
        return self.own_backbone

    @property
    def detector(self) -> "Detector":
        return self

    def tokens(self, maps: Tensor | None) -> tuple[Tensor, Tensor]:
        """Tokens [G, K, D], and each one's cell [K, 4] as the logits of its centre and size."""
        assert maps is not None
        rows, columns = maps.shape[2:]
        y, x = (torch.arange(1, side + 1, device=maps.device, dtype=maps.dtype) / side for side in (rows, columns))
        y, x = (grid.flatten() for grid in torch.meshgrid(y, x, indexing="ij"))
        cells = torch.stack([x, y, torch.full_like(x, 1 / columns), torch.full_like(y, 1 / rows)], dim=1)
        if self.neck is None:  # OWL-ViT was trained with each cell's far corner as its centre
            return maps.flatten(2).transpose(1, 2).contiguous(), (cells + 1e-4).log() - (1 - cells + 1e-4).log()
        cells = torch.cat([cells[:, :2] - cells[:, 2:] / 2, cells[:, 2:].sqrt()], dim=1)
        return self.neck(maps).flatten(1, 2), cells.logit(eps=1e-4)

    def class_logits(self, tokens: Tensor) -> Tensor:
        """[..., C] from tokens [..., D]. Each label has a sigmoid of its own."""
        cosine = normalize(self.class_projection(tokens), dim=-1) @ normalize(self.class_embeddings).T
        return (cosine + self.logit_shift(tokens)) * (elu(self.logit_scale(tokens)) + 1) + self.class_bias

    def boxes(self, tokens: Tensor, cells: Tensor) -> Tensor:
        """[..., 4] corners, as fractions of the image."""
        centre, size = (self.box_head(tokens) + cells).sigmoid().split(2, dim=-1)
        return torch.cat([centre - size / 2, centre + size / 2], dim=-1)

    def candidates(self, maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each token's box [G, K, 4], best label [G, K] and that label's probability [G, K]."""
        tokens, cells = self.tokens(maps)
        logits, labels = self.class_logits(tokens).max(-1)
        return self.boxes(tokens, cells), labels, logits.sigmoid()

    def box_tokens(self, batch: Batch) -> Tensor:
        """[N, D] for each of the batch's boxes, the mean of the tokens that detect it."""
        tokens, cells = self.tokens(batch.maps)
        boxes, log_scores = self.boxes(tokens, cells), nn.functional.logsigmoid(self.class_logits(tokens).amax(-1))
        image = batch.packing.node_graph
        log_overlap = iou(batch.unit_boxes[:, None], boxes[image]).clamp(min=1e-4).log()  # [N, K]
        weights = (OVERLAP_POWER * log_overlap + SCORE_POWER * log_scores[image]).softmax(1)
        means = [own @ of_image for own, of_image in zip(weights.split(batch.packing.node_counts), tokens, strict=True)]
        return torch.cat(means) if means else tokens.flatten(0, 1)

    def label_logits(self, box_tokens: Tensor) -> Tensor:
        """[N, C] log-probabilities of the label, given that the box has one."""
        return log_probabilities(self.class_logits(box_tokens))

    def forward(self, batch: Batch) -> Scores:
        predicates = self.predicate_log_frequency.log_softmax(0).expand(len(batch.packing.subject), -1)
        return Scores(batch.entity_scores(self.class_logits(self.box_tokens(batch))), predicates)

    def loss(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        """The batch's annotated boxes are the truth. The box head needs gradients only at the matched tokens."""
        true_labels, true_boxes = batch.with_labels(targets.labels).labels, batch.unit_boxes
        tokens, cells = self.tokens(batch.maps)
        logits = self.class_logits(tokens).float()
        with torch.no_grad():
            boxes = self.boxes(tokens, cells)
        counts = batch.packing.node_counts
        token, truth = hungarian_matching(logits, boxes, true_labels, true_boxes, counts, self.matches)

        present, absent = focal_losses(logits.flatten(0, 1))
        classes = absent.sum() + (present - absent)[token, true_labels[truth]].sum()
        l1, giou = box_losses(self.boxes(tokens.flatten(0, 1)[token], cells[token % len(cells)]), true_boxes[truth])
        terms = {"classes": CLASS_WEIGHT * classes, "l1": l1.sum(), "giou": giou.sum()}
        return {name: value / self.matches for name, value in terms.items()}

    def learning_rate_factors(self) -> dict[str, float]:
        """Pretrained heads move slowly. A class's bias has far to go, whatever the start."""
        pretrained = {"class_projection": 0.1, "logit_": 0.1, "box_head": 0.1, "class_embeddings": 0.5}
        return {"class_bias": 10.0} | (pretrained if self.neck is None else {})

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        super().prepare(train, words)
        if self.neck is None:
            self.load_pretrained_heads()

    @torch.no_grad()
    def load_pretrained_heads(self) -> None:
        """Those of the open-vocabulary detector behind the backbone, prompted with each label's name."""
        from transformers import AutoTokenizer

        source, revision = str(self.backbone.settings.source), self.backbone.settings.revision
        pretrained = hub.load_pretrained("AutoModelForZeroShotObjectDetection", source, revision)
        classes, boxes = pretrained.class_head, pretrained.box_head
        ours: list[Any] = [self.class_projection, self.logit_shift, self.logit_scale, *self.box_head[::2]]
        theirs = [classes.dense0, classes.logit_shift, classes.logit_scale, boxes.dense0, boxes.dense1, boxes.dense2]
        for layer, trained in zip(ours, theirs, strict=True):
            layer.load_state_dict(trained.state_dict())

        with hub.loading(source):
            tokenizer = AutoTokenizer.from_pretrained(source, revision=revision, trust_remote_code=False)
        both, length = (
            getattr(pretrained, pretrained.config.model_type),
            pretrained.config.text_config.max_position_embeddings,
        )
        prompts = [PROMPT.format(label.replace("_", " ")) for label in self.vocabulary.labels]
        text = tokenizer(prompts, padding=True, truncation=True, max_length=length, return_tensors="pt")
        self.class_embeddings.copy_(normalize(both.text_projection(both.text_model(**text).pooler_output)))

    @torch.no_grad()
    def _start_from_nothing(self) -> None:
        """Every token begins with a box around its own cell, and a probability of about 0.01 for any label."""
        for layer in (self.logit_shift, self.logit_scale, self.box_head[-1]):
            for weight in layer.parameters():
                weight.zero_()
        self.logit_scale.bias.fill_(9)
        self.class_bias.fill_(-math.log(100 * self.num_labels))
