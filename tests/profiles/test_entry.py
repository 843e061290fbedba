"""`python -m profiles`, and the README that it writes."""

import re
import shutil
import subprocess
import sys
from types import SimpleNamespace
from typing import Annotated

import pytest

from profiles import __main__ as entry
from profiles import registry, saving
from profiles.common.report import Report, Table

README = (saving.FOLDER / "README.md").read_text("utf-8")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A copy of the README and the results, with a stand-in for every benchmark."""

    def run(score: Annotated[float, "the one figure"] = 1) -> Report:
        table = Table("Score").add(f"{score:.2f}")
        return Report({"scores": table, "times": table}, {"a positive score": score > 0})

    shutil.copytree(saving.FOLDER / "results", tmp_path / "results")
    (tmp_path / "README.md").write_text(README, "utf-8")
    monkeypatch.setattr(saving, "FOLDER", tmp_path)
    monkeypatch.setattr(registry, "load", lambda name: SimpleNamespace(run=run))
    monkeypatch.setattr(entry, "pin_to_cores", lambda count: None)
    return tmp_path


def test_the_readme_shows_the_stored_results():
    assert saving.rendered_readme() == README, "run `python -m profiles render`"


def test_the_readme_has_every_benchmark_and_no_other_figures_in_tables():
    shown = re.findall(r"<!-- results: (\w+)\.", README)
    assert {*shown, "single_rows", "kernel", "ranking", "gpu"} == set(registry.BENCHMARKS)
    assert {path.stem for path in saving.FOLDER.glob("results/*")} <= set(registry.BENCHMARKS)
    outside = re.sub(r"<!-- results: .*?<!-- end -->", "", README, flags=re.S)
    assert re.findall(r"^(\|.*)\n\| ---", outside, re.M) == []


def test_help_lists_the_benchmarks_without_importing_them():
    command = [sys.executable, "-X", "importtime", "-m", "profiles", "--help"]
    done = subprocess.run(command, cwd=saving.FOLDER.parent, capture_output=True, text=True)
    assert done.returncode == 0
    assert set(registry.BENCHMARKS) <= set(done.stdout.split())
    assert all(registry.summary(name).endswith(".") for name in registry.BENCHMARKS)
    assert "numpy" not in done.stderr


def test_a_missing_or_empty_input_is_refused_before_the_run(tmp_path, capsys):
    (tmp_path / "empty").touch()
    for name, cause in {"absent": "no such file", "empty": "is empty"}.items():
        with pytest.raises(SystemExit, match="2"):
            entry.parse(["one_call", str(tmp_path / name)])
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize(("score", "status", "verdict"), [("1", 0, "met"), ("-1", 1, "MISSED")])
def test_a_run_prints_its_tables_and_stores_nothing(
    folder, contents, capsys, score, status, verdict
):
    before = contents(folder)
    assert entry.main(["transformed", "--score", score]) == status
    assert capsys.readouterr().out.endswith(f"| {score}.00 |\n\n- {verdict}: a positive score\n")
    assert contents(folder) == before


def test_save_rewrites_the_benchmarks_table_and_names_the_machine(folder):
    old_table = saving.stored_table("transformed.times").markdown()
    entry.main(["transformed", "--save"])
    readme = (folder / "README.md").read_text("utf-8")
    assert saving.describe_machine()["machine"] in readme
    body = README.partition("## Inputs")[2]
    assert readme.endswith(body.replace(old_table, "| Score |\n| --- |\n| 1.00 |"))


def test_labelled_runs_share_a_table(folder):
    (folder / "results/graphs.json").unlink()
    for label, score in [("A", "1"), ("B", "2"), ("A", "3")]:
        entry.main(["graphs", "--score", score, "--save", "--label", label])
    table = "| Graph | Score |\n| --- | --- |\n| A | 3.00 |\n| B | 2.00 |\n"
    assert table in (folder / "README.md").read_text("utf-8")


def test_a_labelled_run_with_other_columns_is_not_stored(folder, contents):
    before = contents(folder)
    with pytest.raises(ValueError, match="other columns for 'New'"):
        entry.main(["graphs", "--save", "--label", "New"])
    assert contents(folder) == before


def test_render_restores_the_tables_and_draws_the_chart(folder):
    (folder / "README.md").write_text(README.replace("| gensim CBOW |", "| edited |"), "utf-8")
    assert entry.main(["render"]) == 0
    assert (folder / "README.md").read_text("utf-8") == README
    assert (folder / "quality.png").read_bytes().startswith(b"\x89PNG")
