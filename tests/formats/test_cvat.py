"""CVAT's XML."""

from pathlib import Path
from xml.etree.ElementTree import fromstring

import pytest

from dusknet.formats.cvat import parse_cvat


def parsed(inside):
    return parse_cvat(fromstring(f"<annotations>{inside}</annotations>"), Path("a.xml")).annotations


@pytest.mark.parametrize(
    ("shape", "edges"),
    [
        ('box xtl="10" ytl="20" xbr="50" ybr="30" rotation="90"', (25, 5, 35, 45)),
        ('polygon points="5,9;1.5,2;3,12"', (1.5, 2, 5, 12)),
        ('ellipse cx="20" cy="20" rx="10" ry="5" rotation="90"', (15, 10, 25, 30)),
        ('mask rle="1, 2" left="3" top="4" width="5" height="6"', (3, 4, 8, 10)),
    ],
)
def test_each_shape_becomes_its_box(shape, edges):
    ((box,),) = (each.boxes for each in parsed(f'<image name="a"><{shape} label="a"/><points label="b"/></image>'))
    assert box[1:5] == pytest.approx(edges)


def test_a_track_ends_where_it_is_outside():
    boxes = "".join(f'<box frame="{n}" outside="{int(n == 4)}" xtl="1" ytl="1" xbr="2" ybr="2"/>' for n in (3, 4))
    assert [(each.picture, len(each.boxes)) for each in parsed(f'<track label="a">{boxes}</track>' * 2)] == [
        ("frame_000003", 2)
    ]
