import csv

import numpy as np
import pytest

import dusknet

from support import photo


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(1)", " =1", "\t=1", "\r=1", "a;=1", 'a;"=1', "a\n=1"])
def test_no_cell_can_become_a_formula(tmp_path, text):
    found = dusknet.Detections(np.float32([[0.5, 0.5, 0.5, 0.5]]), np.ones(1), np.zeros(1, int), [text], (80, 60))
    with dusknet.CsvWriter(path := tmp_path / "r.csv") as table:
        table.add(dusknet.Frame(text, photo(), found))
    for delimiter in ",;\t":
        with path.open(newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
        assert not any(cell.strip().startswith(tuple("=+-@")) for cell in cells)
    with path.open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert row["name"].replace("'", "") == row["filename"].replace("'", "") == text
    assert [row[key] for key in ("left", "top", "right", "bottom")] == ["20.0", "15.0", "60.0", "45.0"]
