"""Pascal VOC's XML."""

import pytest

from dusknet import DusknetError
from dusknet.formats.annotations import Box, read_xml
from dusknet.formats.voc import parse_voc

BOX = "<bndbox><xmin> 1.5 </xmin><ymin>2,5</ymin><xmax>3</xmax><ymax>4</ymax></bndbox>"


def boxes(tmp_path, inside, head="", saved_as="utf-8", encoding="utf-8"):
    (path := tmp_path / "a.xml").write_bytes(
        f"{head}<annotation><object>{inside}</object></annotation>".encode(saved_as)
    )
    return parse_voc(read_xml(path, encoding), path).annotations[0].boxes


def test_parts_are_not_objects_and_polygons_are_boxes(tmp_path):
    part = f"<part><name>hand</name>{BOX.replace('3', '9')}</part>"
    assert boxes(tmp_path, f"{part}<name>man</name><difficult>1</difficult>{BOX}") == [
        Box("man", 1.5, 2.5, 3, 4, "difficult")
    ]
    polygon = "<polygon><x1>5</x1><y1>1</y1><x2>2</x2><y2>8</y2><x3>3</x3><y3>4</y3></polygon>"
    assert boxes(tmp_path, f"<name>a</name>{polygon}") == [Box("a", 2, 1, 5, 8)]


@pytest.mark.parametrize(
    ("head", "saved_as", "encoding"),
    [
        ('<?xml version="1.0" encoding="GB2312"?>', "gbk", "utf-8"),
        ('<?xml version="1.0" encoding="UTF-16"?>', "utf-16", "utf-8"),
        ('\n<?xml version="1.0"?>', "utf-8-sig", "utf-8"),
        ("", "gbk", "gbk"),
    ],
)
def test_encodings(tmp_path, head, saved_as, encoding):
    assert boxes(tmp_path, f"<name>猫</name>{BOX}", head, saved_as, encoding)[0].name == "猫"


@pytest.mark.parametrize(
    ("inside", "options", "message"),
    [
        (f"<name>&a;</name>{BOX}", {"head": '<!DOCTYPE a [<!ENTITY a "b">]>'}, "declares an entity"),
        (
            f"<name>&a;</name>{BOX}",
            {"head": '<!DOCTYPE a [<!ENTITY a SYSTEM "a.xml">]>', "saved_as": "utf-16"},
            "entity",
        ),
        (f"<name>狗</name>{BOX}", {"saved_as": "gbk"}, "--encoding"),
        (BOX, {}, "has no name"),
        ("<name>a</name>", {}, "neither a bndbox nor a polygon"),
        (f"<name>a</name>{BOX.replace('3', 'nan')}", {}, "'nan' is not a coordinate"),
    ],
)
def test_wrong_files_are_named(tmp_path, inside, options, message):
    with pytest.raises(DusknetError, match=rf"a\.xml: .*{message}"):
        boxes(tmp_path, inside, **options)
