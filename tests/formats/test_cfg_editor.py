"""Editing a cfg in its own text."""

from dusknet.formats.cfg import read_cfg
from dusknet.formats.cfg_editor import CfgEditor
from dusknet.formats.files import read_text


def test_only_the_edited_lines_change(tmp_path):
    (path := tmp_path / "a.cfg").write_bytes(b"# caf\xe9\r\n[net]\r\nWidth = 8\r\nflip=0\r\n\r\n[conv]\r\n# kept\r\n")
    editor, (net, conv) = CfgEditor(read_text(path)), read_cfg(path)
    editor.set(net, "width", 16)
    editor.remove(net, "flip")
    editor.remove(conv, "flip")
    editor.set(conv, "filters", 3)
    assert editor.text() == "# caf?\n[net]\nwidth=16\n\n[conv]\nfilters=3\n# kept\n"
