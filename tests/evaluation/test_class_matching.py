"""Matching a dataset's classes to a model's."""

from contextlib import nullcontext

import pytest

from dusknet import DusknetError, DusknetWarning
from dusknet.evaluation.class_matching import match_classes


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("names", "model", "ids", "warning"),
    [
        ("dog,cat", "cat,fox,dog", [2, 0], None),
        ("Dining table,tv,motorcycle", "motorbike,tvmonitor,diningtable", [2, 1, 0], None),
        ("A,a,B-,B+", "a,A,b+,b-", [1, 0, 3, 2], None),
        ("0,1", "cat,dog,fox", [0, 1], None),
        ("crane,crane", "crane,crane", [0, 1], None),
        ("dog,bird,cat", "cat,dog,fish", [1, None, 0], "not scored: bird"),
        ("Katze,Hund", "cat,dog", [0, 1], "matched in order"),
    ],
)
def test_names_decide(names, model, ids, warning):
    with pytest.warns(DusknetWarning, match=warning) if warning else nullcontext():
        assert match_classes(names.split(","), model.split(","), "set") == ids


def test_other_classes_altogether_are_an_error():
    with pytest.raises(DusknetError, match=r"set: none of its classes \(a\) is among the model's \(b, c\)"):
        match_classes(["a"], ["b", "c"], "set")
