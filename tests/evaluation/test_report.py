"""The HTML report."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dusknet
from dusknet import cli
from dusknet.evaluation import report

from sample_data import data_file, write, write_picture
from support import photo, write_detector, write_model

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
NAMES = ["</script><img src=x onerror=alert(1)>", "\"'><b>{{ 7 }}  &amp; 猫"]
STEM = "&lt;b&gt; 'x' {{ 7 }}" + '"><img src=x onerror=alert(1)>' * (os.name != "nt")
EVAL = "eval obj.data --weights net.weights --threshold 0.1 --json out.json --report out.html".split()
EDGES = "e => { const r = e.getBoundingClientRect(); return [r.left, r.top, r.right, r.bottom] }"


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model():
    """A detector whose labels are its own boxes, but for one too few in a picture and one too many in another."""
    model = dusknet.load(*write_detector("."))
    for stem in (STEM, "more", "right"):
        found = model.detect(path := write_picture(f"set/{stem}.png", None), 0.1)
        rows = np.column_stack([found.class_id, found.relative])
        changed = {STEM: rows[1:], "more": [*rows, (1, 0.5, 0.5, 0.01, 0.01)]}
        np.savetxt(path.with_suffix(".txt"), changed.get(stem, rows))
    data_file(valid="set", names=write("obj.names", "\n".join(NAMES)))
    return model


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH, or its path in CHROMIUM")
def test_the_page_filters_its_pictures_offline_and_names_stay_text(model):
    from playwright.sync_api import sync_playwright

    assert cli.run(EVAL) == 0
    facts, events = json.loads(Path("out.json").read_text()), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"]).new_page()
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda what: events.append(what))
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.goto(address := Path("out.html").resolve().as_uri())
        assert page.text_content("#headline") == f"mAP50 {facts['map50']:.4f}"
        assert page.locator("#class option").all_text_contents() == ["all", *NAMES]
        assert (page.locator("img, script").count(), page.locator("polyline").count()) == (1, 4)

        shown = page.locator("#worst figure:not([hidden]) figcaption b")
        assert {Path(name).stem for name in shown.all_text_contents()} == {STEM, "more"}
        page.select_option("#kind", "missed")
        page.select_option("#class", NAMES[1])
        assert [Path(name).stem for name in shown.all_text_contents()] == ["more"]
        image, box = (
            page.locator(f"#worst figure:not([hidden]) {each}").evaluate(EDGES) for each in ("image", ".missed")
        )
        assert np.add(box[:2], box[2:]) == pytest.approx(np.add(image[:2], image[2:]), abs=2)
        page.select_option("#class", NAMES[0])
        assert (shown.count(), page.text_content("#worst output"), events) == (0, "0", [address])


def test_python_has_the_facts_of_the_json(model):
    assert cli.run(EVAL) == 0
    scores = dusknet.evaluate(model, "obj.data", threshold=0.1)
    facts = json.loads(Path("out.json").read_text())
    assert all(getattr(scores, key) == facts[key] for key in ("thresholds", "mistakes", "suspects", "worst_pictures"))
    assert list(scores.thresholds) == NAMES and sum(row["count"] for row in scores.mistakes.values()) == 2
    assert scores.page() == Path("out.html").read_bytes()
    assert "&lt;img" in scores._repr_html_() and "<img" not in scores._repr_html_()


def test_a_users_page_is_not_replaced(model):
    write("out.html", "mine")
    assert cli.run(EVAL) == 1 and cli.run([*EVAL[:-1], "out.json"]) == 1
    assert Path("out.html").read_text() == "mine" and not Path("out.json").exists()


@pytest.mark.parametrize("options", [{"tile": True}, {"nms": 0.1}])
def test_boxes_are_those_that_detect_gives_with_the_same_options(options):
    model = dusknet.load(*write_detector("."))
    Image.fromarray(photo(100, 70)).save(path := write_picture("set/a.png", "0 0.5 0.5 0.1 0.1"))
    facts = dusknet.evaluate(model, data_file(valid="set"), threshold=0.1, **options).report
    assert facts["tp"] + facts["fp"] == len(model.detect(path, 0.1, **options)) != len(model.detect(path, 0.1))


def test_a_classifier_gets_its_wrong_answers():
    model = dusknet.load(*write_model(".", "[conv] filters=2 [avgpool] [softmax] temperature=0.01"))
    names, likeliest = ["cat", "dog"], int(model.probabilities(photo()).argmax())
    for name in names:
        Image.fromarray(photo()).save(write_picture(f"set/{name}/a.png", None))
    scores = dusknet.evaluate(model, data_file(valid="set", classes=2, labels=write("ids", "cat\ndog")))
    (suspect,), (worst,) = scores.suspects, scores.worst_pictures
    assert (suspect["class"], suspect["label"]["class"]) == (names[likeliest], Path(worst["path"]).parent.name)
    assert scores.page().count(f"100%, labelled {names[1 - likeliest]}".encode()) == 2


def test_a_rare_class_is_shown_among_thousands_of_worse_pictures():
    worst = [{"mistakes": [{"kind": "missed", "class": "cat"}] * 3}] * 5000
    rare = {"mistakes": [{"kind": "duplicate", "class": "dog"}]}
    chosen = report._chosen([*worst, rare])
    assert (len(chosen), chosen[-1]) == (240, rare)


@pytest.mark.parametrize("around", [None, [0, 0, 3, 2], [-50, 10, 2000, 300], [990, 990, 1000, 1000]])
def test_a_thumbnail_is_small_and_within_its_picture(around):
    address, (left, top, width, height) = report._thumbnail(Image.fromarray(photo(1000, 1000)), around)
    assert len(address) < 54_000 and min(left, top) >= 0 and max(left + width, top + height) <= 1000
