import runpy

from support import ROOT


def test_the_layer_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "make_layers.py"))
    assert script["page"]() == script["PAGE"].read_text("utf-8"), "run python docs/make_layers.py"
