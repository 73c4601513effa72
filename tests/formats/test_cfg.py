import pytest

import dusknet
from dusknet import DusknetError
from dusknet.formats.cfg import read_cfg, read_data
from dusknet.formats.names import read_names

from support import DETECTOR, architecture, write_cfg

SAVED_AS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", " \t\n\n")).encode(),
    "UTF-8 BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}


TYPED_AS = {
    "upper case": lambda text: text.upper().encode(),
    "spaces": lambda text: text.replace("=", " =\t").replace(",", " , ").replace("[", "  [ ").encode(),
    "comments": lambda text: b"; caf\xe9\n" + text.encode().replace(b"\n", b"#\xff 12 [x] a=b\n"),
    "repeats": lambda text: text.replace("classes=2", "classes=2\nclasses=2").encode(),
    "spare comma": lambda text: text.replace("20,16", "20,16,").replace("size=3", "size=3.0").encode(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("way", SAVED_AS | TYPED_AS)
def test_cfg_variants_mean_the_same(tmp_path, way):
    cfg = write_cfg(tmp_path, DETECTOR)
    clean = architecture(cfg)
    cfg.write_bytes((SAVED_AS | TYPED_AS)[way](cfg.read_text()))
    variant = type(clean)(cfg)
    got, expected = ([(type(part), vars(part)) for part in (each.net, *each.layers)] for each in (variant, clean))
    assert got == expected


@pytest.mark.parametrize("way", SAVED_AS)
def test_names_and_data_variants_mean_the_same(tmp_path, way):
    (tmp_path / "my sets #1").mkdir()
    (tmp_path / "my sets #1" / "ö.names").write_bytes(SAVED_AS[way]("traffic light\nçiçek\n猫\n"))
    data = tmp_path / "obj.data"
    data.write_bytes(SAVED_AS[way]('# mine\nclasses= 3 # three\nNames = "my sets #1\\ö.names"\n'))
    assert read_names(data, 3) == ["traffic light", "çiçek", "猫"]
    assert read_data(data)["classes"].text == "3"


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("[net]", "My first network\n[net]", ":1: 'My first network' is ignored"),
        ("[yolo]", "[yolo]\n-----", "'-----' is ignored"),
        ("[yolo]", "[yolo]\nnum=", "'num=' is ignored"),
        ("[yolo]", "[yolo] // the head", "after the section's name is ignored"),
        ("classes=2", "classes=2\nclasses=80", "classes is ignored, because line .* has set it to 2"),
    ],
)
def test_a_line_that_darknet_passes_over_is_a_warning(tmp_path, old, new, warning):
    cfg = write_cfg(tmp_path, DETECTOR)
    clean = architecture(cfg)
    cfg.write_text(cfg.read_text().replace(old, new))
    with pytest.warns(dusknet.DusknetWarning, match=warning):
        assert list(map(vars, type(clean)(cfg).layers)) == list(map(vars, clean.layers))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("read", "message"), [(read_cfg, r"starts with \[net\]"), (read_data, "a .data file")])
def test_a_file_of_another_kind_is_one_error(tmp_path, read, message):
    (tmp_path / "a.names").write_text("cat\ndog\n")
    with pytest.raises(DusknetError, match=rf"a\.names:1: .*{message}"):
        read(tmp_path / "a.names")


def test_an_empty_value_in_a_data_file_is_no_value(tmp_path):
    (tmp_path / "a.data").write_text('backup=\nvalid = ""\nvalid=list.txt')
    assert {key: line.text for key, line in read_data(tmp_path / "a.data").items()} == {"valid": "list.txt"}
