"""An object detector after OWL-ViT (Minderer et al., 2022): each of the K tokens of a feature map gives one box.

    logit(token, c) = (cos(W token, embedding_c) + shift(token)) x scale(token) + bias_c
    box(token)      = sigmoid(MLP(token) + the logit of the token's own cell)

With backbone=owlvit, the heads start from the pretrained ones and the embeddings from the labels' names, so it detects
before any training. With another backbone, a few convolutions come first, and everything starts from nothing.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import elu, normalize

from sgp.batch import Batch, Candidates, TrueBoxes, log_probabilities
from sgp.data import hub
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Graphs
from sgp.models.base import Parts
from sgp.models.detectors.base import Detector, mean_by_overlap
from sgp.models.detectors.set_loss import box_losses, class_losses, hungarian_matching

PROMPT = "a photo of a {}"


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


class TokenDetector(Detector):
    def __init__(
        self, parts: Parts, *, width: PositiveInt = 128, layers: NonNegativeInt = 3, matches: PositiveInt = 1
    ) -> None:
        super().__init__(parts)
        assert parts.backbone is not None
        self.backbone_settings = parts.backbone.settings
        feature_dim, text_width = parts.map_widths[-1], self.backbone_settings.text_width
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

    def forward(self, maps: Sequence[Tensor]) -> Candidates:
        tokens, cells = self.tokens(maps[-1])
        return Candidates(self.boxes(tokens, cells), self.class_logits(tokens), tokens)

    def tokens(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens [G, K, D], and each one's cell [K, 4] as the logits of its centre and size."""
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
        """[..., 4] corners, as fractions of the canvas."""
        centre, size = (self.box_head(tokens) + cells).sigmoid().split(2, dim=-1)
        return torch.cat([centre - size / 2, centre + size / 2], dim=-1)

    def read_boxes(self, candidates: Candidates, batch: Batch) -> tuple[Tensor, Tensor | None]:
        assert candidates.tokens is not None
        tokens = mean_by_overlap(candidates.tokens, candidates, batch)
        return log_probabilities(self.class_logits(tokens)), tokens

    def loss(self, maps: Sequence[Tensor], truth: TrueBoxes) -> dict[str, Tensor]:
        """DETR's set-prediction loss. The box head needs gradients only at the matched tokens."""
        tokens, cells = self.tokens(maps[-1])
        logits = self.class_logits(tokens).float()
        with torch.no_grad():
            token, row = hungarian_matching(Candidates(self.boxes(tokens, cells), logits), truth, self.matches)
        present = torch.zeros_like(logits.flatten(0, 1)).index_put_((token, truth.labels[row]), logits.new_ones(()))
        l1, giou = box_losses(self.boxes(tokens.flatten(0, 1)[token], cells[token % len(cells)]), truth.boxes[row])
        terms = {"classes": class_losses(logits.flatten(0, 1), present), "l1": l1, "giou": giou}
        return {name: values.sum() / self.matches for name, values in terms.items()}

    def learning_rate_factors(self) -> dict[str, float]:
        """Pretrained heads move slowly. A class's bias has far to go, whatever the start."""
        pretrained = {"class_projection": 0.1, "logit_": 0.1, "box_head": 0.1, "class_embeddings": 0.5}
        return {"class_bias": 10.0} | (pretrained if self.neck is None else {})

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        if self.neck is None:
            self.load_pretrained_heads()

    @torch.no_grad()
    def load_pretrained_heads(self) -> None:
        """Those of the open-vocabulary detector behind the backbone, prompted with each label's name."""
        from transformers import AutoTokenizer

        source, revision = str(self.backbone_settings.location), self.backbone_settings.revision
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
