"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "profiles/README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = [page for page in PAGES if page.name != "CHANGELOG.md"]


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


def name(page):
    return str(page.relative_to(ROOT))


def with_marks(page):
    marks = [pytest.mark.slow] * (page.name != "README.md")
    return pytest.param(page, marks=marks + [pytest.mark.torch] * (".loader(" in examples(page)))


@pytest.mark.parametrize("page", [with_marks(page) for page in PAGES if examples(page)], ids=name)
def test_python_examples_run(page, staged, tmp_path, monkeypatch, caplog):
    caplog.set_level("WARNING", "w2v_input")  # So that it is restored after an example sets it.
    (folder := tmp_path / "mes données 中").mkdir()
    monkeypatch.chdir(folder)
    Path("corpus.txt").write_text("the king is a man\nthe queen is a woman\n" * 10)
    if "stage(" not in examples(page):
        shutil.copytree(staged, "staged")
    Path("example.py").write_text(examples(page), "utf-8")
    assert runpy.run_path("example.py").keys() & {"w2v_input", "tf"}


@pytest.mark.slow
def test_the_stock_model_of_the_manual_learns(corpus_file, topic_purity, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(corpus_file, "corpus.txt")
    Path("example.py").write_text(examples(ROOT / "docs/keras.md"), "utf-8")
    assert topic_purity(runpy.run_path("example.py")["vectors"]) > 0.95


@pytest.mark.slow
def test_the_towers_of_the_manual_recommend_the_new_tea(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(examples(ROOT / "docs/towers.md"), "utf-8")
    names = runpy.run_path("example.py")
    assert (names["new"], names["best"][0][0][0]) == (["chisel", "oolong"], "oolong")
    assert (
        names["both"](np.zeros(1))[2].numpy().argmax(1).tolist() == names["both"].classes.tolist()
    )


@pytest.mark.parametrize("page", MANUAL, ids=name)
def test_a_page_opens_with_an_example(page):
    assert re.search(r"^```(python|sh)$", page.read_text("utf-8").partition("\n## ")[0], re.M)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_reference_is_up_to_date():
    generated = runpy.run_path(ROOT / "docs/generate.py")["page"]()
    assert (ROOT / "docs/api.md").read_text("utf-8") == generated, "run: python docs/generate.py"
