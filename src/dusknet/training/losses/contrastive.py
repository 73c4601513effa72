"""[contrastive]: draws together the embeddings of one tracked object, and apart those of others of its class."""

import torch

from dusknet.layers.architecture import Architecture
from dusknet.layers.yolo import Yolo
from dusknet.training.losses.rule import ForwardPass, Rule, RuleResult, lasts
from dusknet.training.losses.yolo import YoloRule


class ContrastiveRule(Rule):
    """The delta of the embeddings at the rows that a [yolo] layer matches to truths."""

    def __init__(self, architecture: Architecture, index: int) -> None:
        super().__init__(architecture, index)
        head = self.setting("yolo_layer")
        head += index if head < 0 else 0
        if not isinstance(architecture.heads.get(head), Yolo):
            raise architecture.sections[index].header.error("[contrastive] needs yolo_layer to name a [yolo] layer")
        self._yolo = YoloRule(architecture, head)
        self.needs = [index - 1, *self._yolo.needs]

    def __call__(self, given: ForwardPass) -> RuleResult:
        grid, temperature = self._yolo.grid(given), self.setting("temperature")
        matches = self._yolo.anchor_matches(grid, given, best_only=True)
        matches = matches.where(matches.real & lasts(matches.slots(grid)))
        matches = matches.where(matches.slots(grid).argsort())
        embeddings = torch.unflatten(given.outputs[self.index - 1].flatten(2), 1, (grid.values.shape[2], -1))
        chosen = embeddings.permute(0, 3, 1, 2)[matches.rows]

        z, (class_id, track) = chosen.detach().float(), matches.truth[:, 4:].T
        length = z.norm(dim=1, keepdim=True).clamp(min=1e-12)
        cosine = (z / length) @ (z / length).T
        same_class = (class_id[:, None] == class_id).fill_diagonal_(False)
        same, other = same_class & (track[:, None] == track), same_class & (track[:, None] != track)
        affinity = (cosine / temperature).exp() * same_class
        share = affinity / (affinity.sum(0) - affinity)
        share = torch.where((share >= 0) & (share <= 1), share, 0.9999)

        # Darknet goes through the negatives once for each positive, until it has taken contrastive_neg_max.
        positives, rank = same.sum(1, keepdim=True), other.cumsum(1) - 1
        turns = (self.setting("contrastive_neg_max") - rank) / other.sum(1, keepdim=True).clamp(min=1)
        weights = same * (1 - share) - other * share * turns.ceil().clamp(min=0).minimum(positives)
        pull = weights @ z - (weights * cosine).sum(1, keepdim=True) * z
        delta = self.setting("cls_normalizer") * pull / (temperature * length * positives.clamp(min=1))
        delta = delta.clamp(-self.setting("max_delta"), self.setting("max_delta"))
        return chosen, delta, delta.square().sum()
