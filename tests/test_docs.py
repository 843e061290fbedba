"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "profiles/README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name)
def test_python_examples_run(page, staged, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus.txt").write_text("the king is a man\nthe queen is a woman\n" * 10)
    if "stage(" not in examples(page):
        shutil.copytree(staged, "staged")
    Path("example.py").write_text(examples(page), "utf-8")
    assert runpy.run_path("example.py").keys() & {"w2v_input", "tf"}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
