"""The README's commands as real processes, where no folder has a plain name."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
COMMAND = [sys.executable, "-m", "w2v_input"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
# Windows sends Ctrl-C to all processes of a console, so a helper joins the command's own.
PRESS_CTRL_C = """
import ctypes, sys
windows = ctypes.windll.kernel32
windows.FreeConsole()
assert windows.AttachConsole(int(sys.argv[1]))
windows.SetConsoleCtrlHandler(None, True)
assert windows.GenerateConsoleCtrlEvent(0, 0)
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "Zoë's données 中" / "temp é").mkdir(parents=True)
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv("TMPDIR", str(folder))
    for name in ("TF_CPP_MIN_LOG_LEVEL", "PYTHONIOENCODING", "PYTHONUTF8"):
        monkeypatch.delenv(name, raising=False)
    return folder.parent


def run(*arguments):
    done = subprocess.run([*COMMAND, *arguments], **PIPES)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def run_until_ctrl_c(*arguments):
    if os.name == "nt":
        apart = {"creationflags": subprocess.CREATE_NO_WINDOW}
    else:  # A shell has its background jobs ignore SIGINT, and children inherit that.
        apart = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*COMMAND, *arguments], **PIPES, **apart) as process:
        next(line for line in process.stdout if line.startswith("epoch"))
        if os.name == "nt":
            subprocess.check_call([sys.executable, "-c", PRESS_CTRL_C, str(process.pid)])
        else:
            process.send_signal(signal.SIGINT)
        _, err = process.communicate()
    return process.returncode, err


def test_text(corpus_file, home, monkeypatch):
    text = corpus_file.read_text().replace("metal", "métal中")
    (corpus := home / "mon texte é.txt").write_text(text, "utf-8")
    train = ["train", corpus, "--epochs", "40", "--subwords", "-o"]
    line = "w2v-input: interrupted; to go on, give the same command again\n"
    out = home / "résultat 中"
    assert run_until_ctrl_c(*train, out) == (130, line)
    assert os.listdir(out) == [".unfinished"]
    assert "resuming after step" in run(*train, out)
    run(*train, "plain")
    assert (out / "vectors.bin").read_bytes() == Path("plain/vectors.bin").read_bytes()

    assert run("similar", out, "métal中1").count("métal中") >= 10
    assert "wrote 1,500 vectors" in run("embed", out, corpus, "-o", home / "é.npy")
    monkeypatch.setenv("PYTHONIOENCODING", "cp850")
    shown = subprocess.check_output([*COMMAND, "similar", out, "métal中1"], encoding="cp850")
    assert shown.count(r"métal\u4e2d") >= 10
    assert os.listdir("temp é") == []


def test_an_event_log(log, home):
    log.assign(item="thé中" + log.item.astype(str)).to_csv(orders := home / "é 1.csv", index=False)
    columns = ["--user", "user", "--item", "item", "--time", "time"]
    run("train", orders, "-o", shop := home / "café 中", "--format", "events", *columns)
    assert run("recommend", shop, "thé中3", "thé中4").startswith("thé中5\t")
    assert run("recommend", shop, "--log", orders).count("\tthé中") == 2000
    assert "hit rate" in run("backtest", orders, *columns)
    assert os.listdir("temp é") == []
