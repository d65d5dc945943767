"""Tests of the HTML report and the SVG trees in Chromium."""

import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright
from run_helpers import RunOutput, annotate, annotate_content, run_command
from sample_data import generate_documents, serialize_jsonl, write_file

import combo_beam

CHROMIUM = shutil.which("chromium")
MARKUP = "<script>document.title='run'</script><img src=http://127.0.0.1:9/x></svg>&amp;{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


def open_page(browser, file, width=1200):
    """Opens `file`, and asserts that it makes no requests, logs no errors and fits in `width`."""
    page = browser.new_page(viewport={"width": width, "height": 800})
    requests = []
    errors = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", errors.append)
    page.on("pageerror", errors.append)
    page.goto(file.as_uri(), wait_until="load")
    assert (requests, errors) == ([file.as_uri()], [])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.mark.parametrize("width", [1200, 360])
def test_report_shows_counts_trees_and_projections(browser, reference, tmp_path, width):
    assert run_command("report", reference.directory, "-o", tmp_path / "page.html").returncode == 0
    page = open_page(browser, tmp_path / "page.html", width)
    assert page.locator(".metrics b").all_inner_texts()[:3] == [
        f"{reference.counts[name]:,}" for name in ("documents", "sentences", "words")
    ]
    assert page.locator(".tree svg").count() == 8
    assert page.locator(".projection circle").count() > 500
    displayed_texts = (
        page.locator("section", has_text="least confident").locator("article > p[dir]").all_inner_texts()
    )
    mean_confidences = {row["text"]: sum(row["confidence"]) / len(row["form"]) for row in reference.rows}
    assert (
        max(mean_confidences[text] for text in displayed_texts)
        < sorted(mean_confidences.values())[len(mean_confidences) // 20]
    )


def test_report_escapes_corpus_markup(browser, tmp_path):
    write_file(
        tmp_path / "in/<b>.jsonl", serialize_jsonl([{"id": MARKUP, "text": MARKUP}]) + f"not JSON {MARKUP}\n"
    )
    write_file(tmp_path / "in/pretokenized.conllu", f"1\t{MARKUP[:30]}" + "\t_" * 8 + "\n\n")
    output = annotate(tmp_path / "in", tmp_path / "<i>out", max_rejected=1)
    combo_beam.report(output.directory)
    page = open_page(browser, output.directory / "report.html")
    assert page.title().startswith("<i>out")
    assert page.locator("script, img").count() == 0
    assert f"not JSON {MARKUP}" in page.inner_text("body")
    assert MARKUP[:30] in page.locator(".tree text").all_text_contents()
    assert annotate(tmp_path / "in", output.directory, max_rejected=1).has_success_file


@pytest.mark.parametrize(
    ("count", "options"),
    [(0, {}), (3, {"write": "conllu", "compress": "gzip"}), (3, {"write": "parquet", "targets": "lemma"})],
)
def test_report_supports_empty_and_single_format_outputs(browser, tmp_path, count, options):
    output = annotate_content(
        tmp_path, "in.jsonl", serialize_jsonl([{"text": ""}, *generate_documents(count)]), **options
    )
    combo_beam.report(output.directory)
    assert bool(open_page(browser, output.directory / "report.html").locator(".tree").count()) == bool(count)


def test_report_flags_incomplete_run(tmp_path):
    with pytest.raises(combo_beam.IncompleteError):
        annotate_content(
            tmp_path, "in.jsonl", "broken\n" + serialize_jsonl(generate_documents(2)), max_rejected=0
        )
    combo_beam.report(tmp_path / "out", tmp_path / "page.html")
    assert not RunOutput(tmp_path / "out").has_success_file
    assert "This run is not complete" in (tmp_path / "page.html").read_text()


def test_svg_labels_do_not_overlap(browser, nlp, tmp_path):
    text = "The WWW man who sold and bought old MAPS, coins and books in Rome wanted to leave; I didn't."
    page = browser.new_page()
    page.set_content(nlp(text)._repr_html_())
    boxes = page.eval_on_selector_all("text", "all => all.map(text => text.getBoundingClientRect().toJSON())")
    assert len(boxes) > 60
    for index, box in enumerate(boxes):
        for other in boxes[:index]:
            horizontal_overlap = min(box["right"], other["right"]) - max(box["left"], other["left"])
            vertical_overlap = min(box["bottom"], other["bottom"]) - max(box["top"], other["top"])
            assert horizontal_overlap <= 0 or vertical_overlap <= 2


@pytest.mark.parametrize(
    ("words", "direction"), [(["a<b", "c", "d"], 1), (["\u05d0", "\u05d1", "\u05d2"], -1)]
)
def test_svg_words_are_in_reading_order(nlp, words, direction):
    svg = ElementTree.fromstring(nlp.from_tokens([words])[0].to_svg())
    x_coordinates = {text.text: int(text.get("x")) for text in svg.findall("{*}text")}
    assert sorted(words, key=x_coordinates.get) == words[::direction]


def test_confidence_bins_include_lower_edge_and_zero_confidence_is_highlighted(tmp_path):
    output = annotate_content(tmp_path, "a.txt", "Dogs bark at cats", format="tokens", write="parquet")
    (path,) = output.directory.glob("parquet/*")
    table = pq.read_table(path)
    confidences = pa.array([[0.7, 0.0, 0.9, 0.95]], pa.list_(pa.float32()))
    pq.write_table(
        table.set_column(table.schema.get_field_index("confidence"), "confidence", confidences), path
    )
    page = Path(combo_beam.report(output.directory)).read_text("utf-8")
    counts = {start: count for count, start in re.findall(r'title="(\d+)"><th><bdi>(0[.\d]*)\u2013', page)}
    assert counts == {"0": "1", "0.5": "0", "0.7": "1", "0.8": "0", "0.9": "1", "0.95": "1"}
    (document,) = combo_beam.read_output(output.directory)
    assert "#d9622b" in document[0].to_svg()
