"""Precision-recall curves and confusion matrices."""

import pytest
from PIL import Image

from dusknet.evaluation import plots
from dusknet.evaluation.detector import DetectorScores


@pytest.mark.parametrize("confused", [{(0, 1): 2, (15, 0): 1}, {}], ids=["some", "nothing true or found"])
def test_names_on_plots_are_plain_text(tmp_path, confused):
    scores = DetectorScores(["$\\bad{$", "_猫", *"abcdefghijklm"])
    plots.plot_curves(scores, tmp_path / "curves.png")
    plots.plot_confusion(confused, scores.names, tmp_path / "confusion.png")
    assert [Image.open(path).format for path in tmp_path.glob("*.png")] == ["PNG", "PNG"]
