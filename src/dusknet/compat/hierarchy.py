"""Darknet's `hier` threshold: the probability that a YOLO9000 prediction needs to descend the tree of classes."""

from dusknet.errors import DusknetError
from dusknet.inference.model import Model


def check_tree_threshold(model: Model, threshold: float) -> None:
    """Refuses any threshold but 0.5 for a model with a tree. For other models Darknet ignores the threshold too."""
    if threshold != 0.5 and any(getattr(head, "tree", None) for head in model.architecture.heads.values()):
        raise DusknetError(f"a hier threshold of {threshold} is not supported; trees are followed at 0.5")
