"""`train`, the one call."""

import gc
import inspect
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import w2v_input
from w2v_input import Checkpoint, InputError, Vectors, Word2Vec, from_shards, train
from w2v_input._cli.arguments import parse
from w2v_input._cli.main import main
from w2v_input._train.train import preload_in_background

QUICK = {"vector_size": 20, "rows": 16, "epochs": 2}
FLAGS = ["--vector-size", "20", "--rows", "16", "--epochs", "2"]


@pytest.fixture(autouse=True)
def empty_folders(tmp_path, monkeypatch):
    """The working folder is `tmp_path`, and the temporary one is "tmp" in it."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def plain(corpus_file):
    return train(corpus_file, **QUICK)


def same(first, second):
    first, second = first.vectors, second.vectors
    return first.index_to_key == second.index_to_key and np.array_equal(
        first.vectors, second.vectors
    )


def at_step(number, action):
    callback = keras.callbacks.Callback()
    callback.on_train_batch_end = lambda batch, logs: batch == number and action(callback.model)
    return callback


def interrupt(*_):
    raise KeyboardInterrupt


def test_it_gives_the_commands_bytes_and_prints_nothing(corpus_file, capsys, topic_purity):
    model = train(corpus_file)
    assert capsys.readouterr() == ("", "")
    assert (os.listdir(), os.listdir("tmp")) == (["tmp"], [])
    assert topic_purity(model.vectors) == 1
    assert len(model.history.history["loss"]) == 1
    model.vectors.save("ours.bin")
    assert main(["train", str(corpus_file), "-o", "out"]) == 0
    assert Path("ours.bin").read_bytes() == Path("out/vectors.bin").read_bytes()


def test_each_option_reaches_the_result_as_its_flag_does(corpus_file, plain):
    options = {"epochs": 1, "learning_rate": 0.1, "rows_per_step": 9, "seed": 4, "window": 2}
    options |= {"min_count": 100, "sample": 0.01, "ns_exponent": 0.5, "max_final_vocab": 30}
    model = train(corpus_file, "ours", average_tables=True, keep_shards=True, **QUICK | options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert main(["train", str(corpus_file), "-o", "out", "--average-tables", *FLAGS, *flags]) == 0
    assert Path("ours/vectors.bin").read_bytes() == Path("out/vectors.bin").read_bytes()
    assert len(model.vectors) == 30

    by_hand = Word2Vec.for_shards("ours/staged", 20, seed=4, average_tables=True)
    by_hand.compile(learning_rate=0.1)
    by_hand.fit(from_shards("ours/staged", rows_per_step=9, seed=4), verbose=0)
    assert same(model, by_hand)


@pytest.mark.parametrize("command", ["train", "stage"])
def test_the_signature_the_docstring_and_the_flags_have_the_same_options(command, capsys):
    function = getattr(w2v_input, command)
    parameters = inspect.signature(function).parameters
    assert re.findall(r"^    (\w+): \S", function.__doc__, re.M) == list(parameters)
    with pytest.raises(SystemExit):
        parse([command, "--help"])
    flags = re.findall(r"^  --([\w-]+)", capsys.readouterr().out, re.M)
    keywords = {name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
    assert {flag.replace("-", "_") for flag in flags} == keywords - {"callbacks", "progress"}


def test_the_signatures_own_defaults_and_none_change_nothing(corpus_file, plain):
    _, *parameters = inspect.signature(train).parameters.values()
    defaults = {each.name: each.default for each in parameters}
    for options in (defaults, dict.fromkeys(defaults)):
        assert same(train(corpus_file, **options | QUICK), plain)


@pytest.mark.parametrize("when", ["reading", "training"])
def test_ctrl_c_leaves_nothing(sentences, when):
    corpus = (
        each if i < 900 or when == "training" else interrupt() for i, each in enumerate(sentences)
    )
    with pytest.raises(KeyboardInterrupt):
        train(corpus, callbacks=[at_step(3, interrupt)], tables_on_disk=True, **QUICK)
    gc.collect()  # On Windows, a table's file has a name for as long as its model lives.
    assert (os.listdir(), os.listdir("tmp")) == (["tmp"], [])


@pytest.mark.parametrize("kind", [list, iter])
@pytest.mark.slow
def test_an_interrupted_run_resumes_on_the_same_tokens_only(sentences, plain, kind, caplog):
    options = QUICK | {"checkpoint_every": 0, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        train(kind(sentences), "out", callbacks=[at_step(3, interrupt)], **options)
    with pytest.raises(InputError, match=r"the data was 15,000 tokens.* is now 14,990 tokens"):
        train(kind(sentences[1:]), "out", **options)
    caplog.clear()
    with caplog.at_level(logging.INFO, "w2v_input"):
        assert same(train(kind(sentences), "out", **options), plain)
    assert caplog.messages[0] == "resuming after step 3 of 16"
    assert sorted(os.listdir("out")) == ["model.keras", "vectors.bin"]


def test_the_command_resumes_what_the_call_began(corpus_file, plain, capsys):
    with pytest.raises(KeyboardInterrupt):
        train(corpus_file, "out", callbacks=at_step(3, interrupt), checkpoint_every=0, **QUICK)
    assert main(["train", str(corpus_file), "-o", "out", "--resume", *FLAGS]) == 0
    assert "resuming after step 3" in capsys.readouterr().out
    np.testing.assert_array_equal(Vectors.load("out").vectors, plain.vectors.vectors)


@pytest.mark.parametrize("options", [{}, {"resume": True}, {"resume": True, "overwrite": True}])
def test_a_cell_can_be_run_twice(sentences, options, contents, caplog):
    first = train(sentences, "out", **QUICK, **options)
    before = contents("out")
    second = train(sentences, "out", **QUICK, **options)
    assert same(first, second)
    assert second.history.epoch == [0, 1]
    assert (second.history.history, contents("out")) == (first.history.history, before)
    assert ("nothing to do" in caplog.text) == (not options)


def test_another_result_is_replaced_only_when_asked(sentences, corpus_file, contents):
    train(sentences, "out", **QUICK)
    before = contents("out")
    for corpus, options, cause in [
        (sentences[1:], {}, "14,990 tokens"),
        (sentences, {"epochs": 1}, "epochs was 2"),
        (sentences, {"keep_shards": True}, "already holds"),
    ]:
        with pytest.raises(InputError, match=f"{cause}.*overwrite=True"):
            train(corpus, "out", **QUICK | options)
    assert contents("out") == before
    assert len(train(sentences[:9], "out", resume=True, overwrite=True, **QUICK).vectors) < 60


def test_a_run_that_a_callback_cut_short_is_not_taken_for_a_whole_one(sentences):
    stop = at_step(1, lambda model: setattr(model, "stop_training", True))
    for _ in range(2):
        assert len(train(sentences, "out", callbacks=[stop], **QUICK).history.history["loss"]) == 1
    for others in ([], [keras.callbacks.TerminateOnNaN()]):
        with pytest.raises(InputError, match=r"stopped it.*overwrite=True"):
            train(sentences, "out", callbacks=others, **QUICK)


def test_callbacks_may_write_into_the_output_folder(sentences):
    for _ in range(2):
        log = keras.callbacks.CSVLogger("out/loss.csv", append=True)
        train(sentences, "out", callbacks=[log], overwrite=True, **QUICK)
    assert sorted(os.listdir("out")) == ["loss.csv", "model.keras", "vectors.bin"]
    assert len(Path("out/loss.csv").read_text().split()) == 5


@pytest.mark.parametrize("output", [None, "out"])
def test_tables_on_disk_outlive_the_call(corpus_file, plain, output):
    model = train(corpus_file, output, tables_on_disk=True, **QUICK)
    assert same(model, plain)
    model.save("again.keras")
    assert same(Word2Vec.load("again.keras"), plain)
    del model
    gc.collect()
    assert os.listdir("tmp") == []


def test_training_continues_from_a_model_as_from_its_file(plain):
    more = [["fruit0", "kiwi", "fruit1"]] * 9
    plain.save("model.keras")
    model = train(more, "out", start_from=plain, rows=8)
    assert same(model, train(more, start_from="model.keras", rows=8))
    assert model.word_match == train(more, "out", start_from=plain, rows=8).word_match == (2, 1, 58)
    with pytest.raises(InputError, match="--start-from was sha256"):
        train(more, "out", start_from=model, rows=8, resume=True)


def test_a_saved_start_that_cannot_go_on_is_refused_before_the_corpus_is_read():
    Word2Vec(3, context_size=4).save("model.keras")
    with pytest.raises(InputError, match="ids of their own"):
        train((pytest.fail("it was read") for _ in range(1)), start_from="model.keras")


def test_it_takes_a_staged_folder_and_a_strategys_scope(staged):
    expected = train(Path(staged), vector_size=20)
    with tf.distribute.MirroredStrategy().scope():
        assert same(train(staged, vector_size=20), expected)


def test_progress_ends_with_each_epochs_loss(corpus_file, capsys):
    losses = train(corpus_file, progress=True, **QUICK).history.history["loss"]
    out, err = capsys.readouterr()
    assert out == ""
    assert re.findall(r"epoch \d/2: 100%.*loss ([\d.]+)\]\n", err) == [f"{x:.4f}" for x in losses]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resume": True}, "resume needs an output folder"),
        ({"keep_shards": True}, "keep_shards needs an output folder"),
        ({"checkpoint_every": 0}, "checkpoint_every needs an output folder"),
        ({"callbacks": [print]}, "list of Keras callbacks"),
        ({"callbacks": [keras.callbacks.History]}, "list of Keras callbacks"),
        ({"callbacks": [keras.callbacks.ReduceLROnPlateau()]}, "needs an optimizer"),
        ({"output": "out", "callbacks": [Checkpoint("other")]}, "cannot share a fit"),
        ({"output": "gs://bucket/out"}, "local folder"),
        ({"average_tables": "no"}, "True or False"),
        ({"start_from": 7}, "must be a Word2Vec, a Vectors or a file"),
        *(({name: ["word"] * 999}, name) for name in ("epochs", "sample", "format", "memory")),
    ],
)
def test_bad_options_are_refused_briefly_before_the_corpus_is_read(sentences, options, cause):
    corpus = iter(sentences)
    with pytest.raises(InputError, match=cause) as refusal:
        train(corpus, **options)
    assert len(str(refusal.value)) < 250
    assert len(list(corpus)) >= len(sentences) - 1
    assert (os.listdir(), os.listdir("tmp")) == (["tmp"], [])


@pytest.mark.parametrize("keyword", [None, "sentences", "corpus_file"])
def test_gensims_constructor_points_to_train(sentences, keyword):
    args, options = ([], {keyword: sentences}) if keyword else ([sentences], {})
    with pytest.raises(InputError, match=r"^.{,80}w2v_input\.train\(\)$"):
        Word2Vec(*args, **options, vector_size=100, window=5, workers=4)


@pytest.mark.parametrize(
    ("name", "advice"), [("workers", "'threads'"), ("mincount", "'min_count'"), ("sg", "help")]
)
def test_an_unknown_option_gets_advice(name, advice):
    with pytest.raises(TypeError, match=f"'{name}'.*{advice}"):
        train("corpus.txt", **{name: 1})


def test_a_corpus_in_the_wrong_place_is_not_printed(plain, sentences):
    text = "many words " * 9999
    for mistake in (
        lambda: Word2Vec(60, sentences=sentences),
        lambda: plain.fit(sentences),
        lambda: train(sentences, text),
        lambda: train(sentences, start_from=text),
        lambda: from_shards(text),
        lambda: Vectors.load(text),
    ):
        with pytest.raises(InputError) as refusal:
            mistake()
        assert len(str(refusal.value)) < 1100


@pytest.mark.slow
def test_a_real_ctrl_c_at_any_moment_of_staging_is_only_an_interruption(corpus_file):
    script = """
import os, random, signal, sys, threading, time, w2v_input
signal.signal(signal.SIGINT, signal.default_int_handler)
start = w2v_input.stage(sys.argv[1], "warm") and time.monotonic()
w2v_input.stage(sys.argv[1], "timed")
took = time.monotonic() - start
for step in range(100):
    try:
        threading.Timer(took * step / 100, os.kill, (os.getpid(), signal.SIGINT)).start()
        w2v_input.stage(sys.argv[1], str(step))
        time.sleep(2)
    except KeyboardInterrupt:
        pass
print("survived")
"""
    assert subprocess.check_output([sys.executable, "-c", script, corpus_file]) == b"survived\n"


@pytest.mark.slow
def test_a_tokenizer_may_be_the_first_to_import_tensorflow(corpus_file):
    code = """
import sys, w2v_input

def split(line):
    import tensorflow
    return line.split()

w2v_input.train(sys.argv[1], tokenizer=split, rows=8)
"""
    subprocess.run([sys.executable, "-c", code, corpus_file], check=True)


@pytest.mark.slow
def test_the_step_is_named_and_is_part_of_the_run(sentences, tmp_path, caplog, topic_purity):
    options = {"vector_size": 20, "rows": 64}
    with caplog.at_level("INFO", "w2v_input"):
        model = train(sentences, tmp_path / "out", step="tensorflow", **options)
    assert "training by the TensorFlow step on the CPU, with shared negatives" in caplog.messages
    assert topic_purity(model.vectors) > 0.95
    with pytest.raises(InputError, match="--step was tensorflow"):
        train(sentences, tmp_path / "out", resume=True, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"step": "gpu"}, "step must be.*'numba'"),
        ({"step": "tensorflow", "tables_on_disk": True}, "needs --step numba"),
    ],
)
def test_a_step_that_cannot_run_is_refused_before_reading(options, cause):
    with pytest.raises(InputError, match=cause):
        train("no such file", **options)


@pytest.mark.slow
def test_the_kernel_is_compiled_while_the_shards_are_sampled_and_never_again(corpus_file):
    code = """
import sys, w2v_input
from w2v_input._kernel.panels import descend_shared
from w2v_input._train.fit import Training

def count_and_fit(self, fit=Training.fit):
    print(len(descend_shared.signatures))
    fit(self)

Training.fit = count_and_fit
w2v_input.train(sys.argv[1], rows=8)
print(len(descend_shared.signatures))
"""
    assert subprocess.check_output([sys.executable, "-c", code, corpus_file]).split() == [b"1"] * 2


def test_an_import_that_loses_its_warning_filter_to_another_thread_stays_quiet(
    recwarn, monkeypatch
):
    monkeypatch.delitem(sys.modules, "keras")

    def importer():
        warnings.warn_explicit("SOCKS", UserWarning, "socks.py", 1, "urllib3.contrib.socks")

    with preload_in_background(importer):
        warnings.warn("ours", stacklevel=1)
    assert [str(each.message) for each in recwarn] == ["ours"]


@pytest.mark.parametrize("setting", ["KERAS_BACKEND", "KERAS_HOME"])
def test_another_backend_is_refused_before_the_corpus_is_read(tmp_path, monkeypatch, setting):
    (tmp_path / "keras.json").write_text('{"backend": "torch"}')
    monkeypatch.delitem(sys.modules, "keras")
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    monkeypatch.setenv(setting, "torch" if setting == "KERAS_BACKEND" else str(tmp_path))
    with pytest.raises(InputError, match="needs KERAS_BACKEND=tensorflow, got 'torch'"):
        train(pytest.fail("it was read") for _ in range(1))


def test_a_full_temporary_folder_is_named_before_training(corpus_file, tmp_path, monkeypatch):
    def usage(folder, real=shutil.disk_usage):
        return real(folder)._replace(free=4096) if folder == full else real(folder)

    os.mkdir(full := str(tmp_path / "full"))
    monkeypatch.setattr("tempfile.tempdir", full)
    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(Word2Vec, "fit", lambda *_, **__: pytest.fail("it trained"))
    with pytest.raises(InputError, match=r"full', the model's temporary files.*TMPDIR"):
        train(corpus_file, tmp_path / "out")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_private_result_stays_private(corpus_file, tmp_path):
    def look(epoch, logs):
        modes.update(each.stat().st_mode & 0o777 for each in out.glob(".*"))

    out, modes = tmp_path / "private", set()
    train(corpus_file, out, **QUICK)
    (out / "model.keras").chmod(0o600)
    (out / "vectors.bin").chmod(0o640)
    more = {"subwords": True, "keep_shards": True, "overwrite": True}
    train(
        corpus_file,
        out,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=look)],
        **QUICK | more,
    )
    assert modes == {0o700}
    found = {each.name: each.stat().st_mode & 0o777 for each in out.rglob("*")}
    assert (found.pop("vectors.bin"), found.pop("staged"), {*found.values()}) == (
        0o640,
        0o700,
        {0o600},
    )
