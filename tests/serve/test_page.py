import os
import shutil

import numpy as np
import pytest

from servers import KEY, NAMES, encoded

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
DROP = """bytes => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], "<b>a</b>.png"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
EDGES = "all => all.map(e => e.getBoundingClientRect()).map(r => [r.left, r.top, r.right, r.bottom])"


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH, or its path in CHROMIUM")
def test_a_dropped_picture_shows_its_boxes_and_names_stay_text(serve, detector, classifier):
    from playwright.sync_api import expect, sync_playwright

    client = serve({"<i>finder</i>": detector, "sorter": classifier}, key=KEY, defaults={"threshold": 0.2})
    picture, errors = encoded(size=(320, 240)), []
    found = detector.detect(picture, 0.2)
    assert set(found.labels) == set(NAMES)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"]).new_page()
        expect.set_options(timeout=30_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(client.url)
        page.fill("#key", KEY)
        page.press("#key", "Enter")
        expect(page.locator("option")).to_have_text(["<i>finder</i>", "sorter"])

        page.evaluate(DROP, list(picture))
        expect(page.locator("#status")).to_have_text(f"<b>a</b>.png: {len(found)} found")
        assert [text.rpartition(" ")[0] for text in page.locator("li").all_text_contents()] == found.labels
        page.evaluate("document.querySelector('img').decode()")
        (image,), boxes = (np.array(page.locator(each).evaluate_all(EDGES)) for each in ("img", ".box"))
        assert np.abs(boxes[::-1] - np.tile(image[:2], 2) - found.xyxy).max() < 1

        page.select_option("#model", "sorter")
        expect(page.locator("li")).to_contain_text([name for name, _ in classifier.classify(picture)])
        page.set_input_files("#file", {"name": "a.txt", "mimeType": "text/plain", "buffer": b"text"})
        expect(page.locator("#status")).to_contain_text("not a picture")
        assert (page.title(), page.locator("img, script").count(), errors) == ("dusknet", 2, [])
