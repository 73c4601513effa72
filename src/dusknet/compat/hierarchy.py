"""The threshold at which a tree of classes is followed."""

from dusknet.errors import DusknetError
from dusknet.inference.model import Model


def check_tree_threshold(model: Model, threshold: float) -> None:
    """Without a tree, Darknet ignores it too."""
    if threshold != 0.5 and any(getattr(head, "tree", None) for head in model.architecture.heads.values()):
        raise DusknetError(f"a hier threshold of {threshold} is not supported; trees are followed at 0.5")
