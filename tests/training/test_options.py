"""Lengths of time as users give them."""

from datetime import timedelta

import pytest

from dusknet import DusknetError
from dusknet.training.options import seconds_in


@pytest.mark.parametrize("given", ["90s", "1.5m", "1m30s", " 1 MIN 30 sec ", "0.025h", 90, timedelta(minutes=1.5)])
def test_ninety_seconds(given):
    assert seconds_in(given) == pytest.approx(90)


@pytest.mark.parametrize("given", ["10", "", "0m", "-1m", "1m30", "5ms", "1,5m", "1:30", 0, float("nan"), float("inf")])
def test_what_is_no_length_of_time(given):
    with pytest.raises(DusknetError, match="such as 90s"):
        seconds_in(given)
