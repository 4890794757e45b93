import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from edgebayes.evaluation import evaluate
from evaluation.arrays import write_examples, write_model

LABELS = ["<script>document.title = 'run'</script>", r"$\frac{", '"><img src=x>', "拍手", "{{ 7 }}"]
NAMES = ("$\\left$", "<b>right")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def test_the_page_stands_alone_and_keeps_text_as_text(browser, tmp_path):
    bundle = write_model(tmp_path / "<i>model.ebm", LABELS, NAMES)
    clips = write_examples(tmp_path / "<u>clips", LABELS, 40, NAMES, signal=1)
    (tmp_path / "unknown").mkdir()
    np.savez(tmp_path / "unknown" / "one sensor.npz", **{NAMES[0]: np.zeros(5)})
    report = tmp_path / "report.html"
    found = evaluate(bundle, clips, unknown=tmp_path / "unknown", report=report, quiet=True)

    page, requests, complaints = browser.new_page(viewport={"width": 400, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(report.as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert not complaints
    assert page.title() == "<i>model.ebm: evaluation"
    assert page.inner_text("h1") == found.verdict.headline
    assert page.locator(".confusion th[scope=row]").all_text_contents() == LABELS
    assert page.locator(".path").all_text_contents() == [it.path for it in found.mistakes]
    assert set(NAMES) < set(page.locator("figcaption b").all_text_contents())
    counts = [int(text or 0) for text in page.locator(".confusion td").all_text_contents()]
    assert sum(counts) == 40
    assert np.trace(np.reshape(counts, (5, 5))) == round(40 * found.overall.top1.value)
    assert page.evaluate("[...document.images].filter(it => it.naturalWidth).length") == 15
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_a_thousand_labels_give_a_small_page(tmp_path):
    labels = [f"label {index}" for index in range(1000)]
    clips = write_examples(tmp_path / "clips", labels, 50)
    report = tmp_path / "report.html"
    evaluate(write_model(tmp_path / "model.ebm", labels), clips, report=report, quiet=True)
    assert "20 of the 1000 labels" in report.read_text(encoding="utf-8")
    assert report.stat().st_size < 500_000
