import pytest

from dusknet import DusknetError
from dusknet.formats.tree import read_tree


def test_a_parent_comes_before_its_children(tmp_path):
    (path := tmp_path / "a.tree").write_text("animal -1\n\nsea lion 0\n")
    assert read_tree(path) == (-1, 0)
    path.write_text("animal -1\ncat 2\ndog 0\n")
    with pytest.raises(DusknetError, match=r"a\.tree:2: .*an earlier class"):
        read_tree(path)
