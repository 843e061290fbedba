import ast
import gc
import subprocess
import sys
from pathlib import Path

import pytest

import w2v_input

STAGES = [
    *("_io", "_corpus", "_staging", "_kernel", "_vectors", "_cluster"),
    *("_data", "_trainer", "_model", "_towers", "_train", "_sources", "_cli"),
]


def test_every_public_name_loads():
    assert [getattr(w2v_input, name).__name__ for name in w2v_input.__all__] == w2v_input.__all__
    with pytest.raises(AttributeError, match="fit"):
        _ = w2v_input.fit


def test_scikit_learn_is_optional():
    code = """
import sys
sys.modules["sklearn"] = None
import w2v_input
assert "Word2VecVectorizer" not in w2v_input.__all__
w2v_input.Word2VecVectorizer
"""
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'pip install "w2v_input[sklearn]"' in errors


def test_type_checkers_see_the_names_that_load():
    tree = ast.parse(Path(w2v_input.__file__).read_bytes())
    [imports] = [node.body for node in tree.body if isinstance(node, ast.If)]
    assert {each.names[0].name: f".{each.module}" for each in imports} == w2v_input._HOMES


@pytest.mark.parametrize(
    "module",
    [
        "_vectors.vectors",
        "_corpus.corpus",
        "_kernel.shared_step",
        "_cli.training",
        "_sources.lookup_table",
    ],
)
def test_tensorflow_enters_only_at_the_pipeline(module):
    code = f"import sys, w2v_input.{module}; print('tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_staging_never_imports_tensorflow(tmp_path):
    staging = "w2v_input.read_vocabulary(w2v_input.stage([list('abc')] * 5, sys.argv[1]))"
    code = f"import sys, w2v_input; {staging}; print('tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "False\n"


def test_each_folder_imports_only_from_those_before_it():
    root, backwards = Path(w2v_input.__file__).parent, []
    assert {path.parent.name for path in root.glob("*/__init__.py")} == set(STAGES)
    assert {path.name for path in root.glob("*.py")} == {"__init__.py", "__main__.py"}
    for path in root.glob("*/**/*.py"):
        parts = path.relative_to(root).parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                target = (node.module or "the root").partition(".")[0]
                if target not in {*STAGES[: STAGES.index(parts[0]) + 1]} - {"_sources"}:
                    backwards.append(f"{'/'.join(parts)} imports {target}")
    assert not backwards


def test_only_the_command_line_prints():
    root = Path(w2v_input.__file__).parent
    printing = {
        path.relative_to(root).parts[0]
        for path in root.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Name) and node.id == "print"
    }
    assert printing == {"_cli"}


def test_compiled_code_runs_with_nowhere_to_cache_it():
    # With no place to look, Numba fails as it does when all of them are read-only.
    code = """
from numba.core.caching import CacheImpl
CacheImpl._locator_classes.clear()
from w2v_input._io.compiling import permutation
print(sorted(permutation(3, seed=1).tolist()))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[0, 1, 2]\n"


@pytest.mark.parametrize("setting", [gc.disable, gc.enable])
def test_loading_a_name_leaves_the_garbage_collector_as_it_was(setting):
    setting()
    assert w2v_input.Vectors
    assert gc.isenabled() == (setting is gc.enable)
    gc.enable()
