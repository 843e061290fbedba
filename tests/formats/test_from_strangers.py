"""A file from elsewhere is only data: it reads no other, and asks for no more than it holds."""

import io
import json
import os
import shutil
import struct
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

from w2v_input import (
    Checkpoint,
    InputError,
    Recommender,
    Vectors,
    Word2Vec,
    from_shards,
    stage,
    train,
)
from w2v_input._cli.main import main
from w2v_input._staging.manifest import read_json, read_signed, write_json, write_signed
from w2v_input._staging.shards import describe_file

FORMATS = Path(__file__).parent
MODEL, WORDS = "out/model.keras", "layers/tables/vars/0"
CORPUS = [list("abcd")] * 9
SCORING = {"new": [0] * 9, "repeat": [0] * 6, "tallies": [[0] * 4] * 4, "columns": {}}
LOADERS = {
    "Word2Vec": lambda: Word2Vec.load("out"),
    "on disk": lambda: Word2Vec.load("out", table_dir="tables"),
    "Recommender": lambda: Recommender.load("out"),
    "start_from": lambda: train(CORPUS, start_from="out"),
}
every_loader = pytest.mark.parametrize("load", LOADERS.values(), ids=LOADERS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A model of 4 words and 4 dimensions."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FORMATS / "version-2/of-histories", "out")


def rewrite(member, change, path=MODEL, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members.get(member))
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def edit_json(member, *keys, **values):
    def change(data):
        content = inner = json.loads(data)
        for key in keys:
            inner = inner[key]
        inner.update(values)
        return json.dumps(content)

    rewrite(member, change)


def replace_table(make):
    def change(data):
        with h5py.File(buffer := io.BytesIO(data), "r+") as file:
            del file[WORDS]
            make(file)
        return buffer.getvalue()

    Path("secret").write_bytes(bytes(range(64)))
    with h5py.File("secret.h5", "w") as other:
        other["table"] = np.ones((4, 4), "f4")
    rewrite("model.weights.h5", change)


def virtual(file):
    layout = h5py.VirtualLayout((4, 4), "f4")
    layout[:] = h5py.VirtualSource(os.path.abspath("secret.h5"), "table", (4, 4))
    file.create_virtual_dataset(WORDS, layout)


ELSEWHERE = {
    "external": lambda x: x.create_dataset(WORDS, (4, 4), "f4", external=[("secret", 0, 64)]),
    "virtual": virtual,
    "linked": lambda x: x.__setitem__(WORDS, h5py.ExternalLink("secret.h5", "table")),
    "soft link": lambda x: x.__setitem__(WORDS, h5py.SoftLink("/layers/tables/vars/1")),
    "never written": lambda x: x.create_dataset(WORDS, (4, 4), "f4"),
    "compressed": lambda x: x.create_dataset(WORDS, data=np.ones((4, 4), "f4"), compression=9),
}


@pytest.mark.parametrize("make", ELSEWHERE.values(), ids=ELSEWHERE)
def test_a_table_that_is_not_in_the_file_is_refused(make):
    replace_table(make)
    with zipfile.ZipFile(MODEL) as archive:
        archive.extract("model.weights.h5")
    loaders = [*LOADERS.values()]
    for model in (Word2Vec(4, 4), Word2Vec(4, 4, table_dir="tables")):
        loaders += [
            lambda m=model, p=path: m.load_weights(p) for path in (MODEL, "model.weights.h5")
        ]
    for load in loaders:
        with pytest.raises(InputError, match=r"are refused: .*vars/0"):
            load()


@every_loader
@pytest.mark.parametrize(
    ("table", "cause"), [(np.ones((2, 4), "f4"), "shapes"), (np.ones((4, 4), "S4"), "types")]
)
def test_a_table_of_another_form_is_refused(load, table, cause):
    replace_table(lambda file: file.create_dataset(WORDS, data=table))
    with pytest.raises(InputError, match=f"model.keras' is damaged.*{cause}"):
        load()


@every_loader
def test_a_small_file_cannot_ask_for_gigabytes(load):
    words = list(map(str, range(10_000)))
    edit_json("config.json", "config", vocab_size=len(words), vector_size=4096)
    edit_json("assets/vocabulary.json", words=words, counts=None)
    tracemalloc.start()
    with pytest.raises(InputError, match="shapes"):
        load()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # A table would take 164 MB.


@pytest.mark.parametrize(
    ("member", "keys", "values", "cause"),
    [
        ("config.json", ["config"], {"table_dir": "made"}, "unknown key 'table_dir'"),
        ("config.json", ["config"], {"format_version": 4}, "version 4"),
        ("config.json", ["config"], {"vocab_size": 10**9}, "wrong words"),
        ("config.json", ["config"], {"context_size": 9}, "symmetric"),
        ("config.json", ["config"], {"vector_size": "4"}, "vector_size is '4'"),
        ("config.json", ["config"], {"name": "a/b"}, "no name such as"),
        ("config.json", ["compile_config"], {"threads": 10**6}, "unknown key 'threads'"),
        ("assets/vocabulary.json", [], {"words": list("abcdefgh")}, "wrong words"),
        ("assets/vocabulary.json", [], {"words": list("aacd")}, "wrong words"),
        ("assets/vocabulary.json", [], {"counts": [1, 2, 3, -1]}, "wrong counts"),
        ("assets/vocabulary.json", [], {"phrases": [[]]}, "wrong phrases"),
        ("assets/vocabulary.json", [], {"kind": "x"}, "wrong kind"),
        ("assets/vocabulary.json", [], {"placement": {"scale": 0.0}}, "wrong placement"),
        ("assets/vocabulary.json", [], {"scoring": {"new": []}}, "lacks 'columns'"),
        ("assets/vocabulary.json", [], {"scoring": SCORING | {"new": [1]}}, "wrong scoring"),
        ("assets/vocabulary.json", [], {"scoring": SCORING | {"new": ["x"] * 9}}, "damaged"),
        ("assets/vocabulary.json", [], {"scoring": SCORING | {"columns": {"x": 1}}}, "key 'x'"),
        ("run.json", [], {"version": 3}, "version 3"),
        ("run.json", [], {"match": [1]}, "match"),
    ],
)
def test_only_known_keys_and_versions_load(member, keys, values, cause):
    edit_json(member, *keys, **values)
    for load in [*LOADERS.values(), lambda: Vectors.load("out")]:
        with pytest.raises(InputError, match=cause):
            load()
    assert os.listdir() == ["out"]


def test_the_loader_of_keras_takes_only_known_keys_too():
    edit_json("config.json", "config", table_dir="made")
    with pytest.raises(Exception, match="unknown key 'table_dir'"):
        keras.models.load_model(MODEL)
    assert os.listdir() == ["out"]


def test_a_file_cannot_name_another_class():
    edit_json("config.json", module="keras.layers", class_name="Lambda")
    assert type(Word2Vec.load("out")) is Word2Vec


@every_loader
@pytest.mark.slow
def test_an_archive_may_be_zipped_again_but_is_no_bomb(load):
    rewrite("config.json", bytes, compression=zipfile.ZIP_DEFLATED)
    load()
    rewrite("config.json", lambda data: data + b" " * 10**7, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(InputError, match="would unpack"):
        load()


def npy(array, shape=None):
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape or array.shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + array.tobytes()


@pytest.mark.parametrize("table", [npy(np.ones((3, 5), "f2")), npy(np.ones(4, "f2"), (10**12, 4))])
def test_stored_subwords_must_fit(table):
    rewrite("assets/fitted_to.npy", lambda _: npy(np.array(1)))
    rewrite("assets/vectors.npy", lambda _: npy(np.ones((4, 4), "f4")))
    rewrite("assets/subwords.npy", lambda _: table)
    for load in (Word2Vec.load, keras.models.load_model):
        with pytest.raises(ValueError, match=r"do not fit|does not fill"):
            load(MODEL)


@pytest.mark.parametrize(
    ("member", "change", "cause"),
    [
        ("state.npy", {"steps_done": 10**12}, "at most 4"),
        ("state.npy", {"folder": "x"}, "unknown key"),
        ("state.npy", {"extra": []}, "damaged"),
        ("weight_0.npy", npy(np.ones(3, "f4"), (10**12, 3)), "does not fill"),
        ("snapshot_0.npy", npy(np.ones((1, 16), "u2")), "snapshot"),
    ],
)
def test_a_checkpoint_is_checked_before_any_weight_is_replaced(member, change, cause):
    def changed(data):
        if isinstance(change, bytes):
            return change
        return npy(np.array(json.dumps(json.loads(np.load(io.BytesIO(data)).item()) | change)))

    shutil.copytree(FORMATS / "version-2/checkpoint", "run")
    rewrite(member, changed, "run/checkpoint.npz")
    model = Word2Vec.for_shards(staged := FORMATS / "version-1/staged", 3)
    model.compile()
    before = model.get_weights()[0]
    with pytest.raises(InputError, match=cause):
        model.fit(from_shards(staged, rows_per_step=3), epochs=2, callbacks=[Checkpoint("run")])
    np.testing.assert_array_equal(model.get_weights()[0], before)


@pytest.mark.parametrize(
    ("plan", "arrivals"),
    [
        ({"seal": "model.keras", "obsolete": ["thesis"]}, []),
        ({"seal": "model.keras", "obsolete": ["thesis", ".git"]}, ["model.keras"]),
        ({"seal": "model.keras", "obsolete": ["staged"]}, ["model.keras"]),
        ({"seal": "model.keras", "obsolete": []}, ["model.keras", "thesis"]),
        ({"seal": "thesis", "obsolete": []}, ["thesis"]),
        ([], ["thesis"]),
    ],
)
def test_a_plan_touches_only_the_packages_own_names(plan, arrivals, contents):
    for name in (
        "thesis/a",
        ".git/a",
        "staged/a",
        *(f".partial-1/{x}" for x in [".plan", *arrivals]),
    ):
        Path("home", name).parent.mkdir(parents=True, exist_ok=True)
        Path("home", name).write_text(json.dumps(plan))
    before = contents("home")
    for load in (Word2Vec.load, Recommender.load, Vectors.load, from_shards):
        with pytest.raises(InputError):
            load("home")
    assert contents("home") == before


@pytest.mark.parametrize(
    ("link", "call"), [(".unfinished", train), (".unfinished/staged", train), (".staging", stage)]
)
@pytest.mark.usefixtures("symlinks")
def test_a_work_folder_that_is_a_link_is_not_followed(link, call, contents):
    Path("thesis").mkdir()
    Path("thesis/run.json").write_text("mine")
    Path("new", link).parent.mkdir(parents=True)
    Path("new", link).symlink_to(os.path.abspath("thesis"))
    with pytest.raises(InputError, match="is a link"):
        call(CORPUS, "new", overwrite=True)
    assert contents("thesis") == {"run.json": b"mine"}


@pytest.mark.parametrize(
    ("settings", "vocabulary", "cause"),
    [({"tokenizer": None}, {}, "tokenizer must be"), ({}, {"phrases": "ab"}, "does not fit")],
)
def test_shards_cannot_give_a_model_that_would_not_load_again(settings, vocabulary, cause):
    manifest = read_signed(folder := "out/staged", "manifest.json")
    write_json(folder, "vocabulary.json", read_json(folder, "vocabulary.json") | vocabulary, None)
    manifest["vocabulary"] = vars(describe_file(folder, "vocabulary.json"))
    manifest["settings"] |= settings
    write_signed(folder, "manifest.json", manifest, None)
    with pytest.raises(InputError, match=cause):
        Word2Vec.for_shards(folder)


def test_every_flipped_bit_in_a_result_is_named(capsys):
    train(CORPUS, "new", vector_size=4)
    for name in ("vectors.bin", "model.keras"):
        whole = (path := Path("new", name)).read_bytes()
        for place in range(len(whole)) if name == "vectors.bin" else [len(whole) // 2]:
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
            with pytest.raises(InputError, match=rf"{name}' is damaged.*--overwrite"):
                train(CORPUS, "new", vector_size=4, resume=True)
        assert main(["verify", "new"]) == 1
        assert name in capsys.readouterr().err
        path.write_bytes(whole)
    assert main(["verify", "new"]) == 0


def test_another_runs_vectors_are_named():
    for seed in (1, 2):
        train(CORPUS, f"new{seed}", vector_size=4, seed=seed)
    shutil.copy("new2/vectors.bin", "new1")
    with pytest.raises(InputError, match=r"vectors.bin' is damaged or was replaced"):
        Vectors.load("new1")
    Vectors(list("wxyz"), np.ones((4, 4))).save("out/vectors.bin", overwrite=True)
    with pytest.raises(InputError, match="not that of the model"):  # It has no checksums.
        Vectors.load("out")


def test_a_fasttext_file_cannot_ask_for_far_more_work_than_its_size():
    Vectors(["a" * 200_000], [[1.0]]).with_subwords().save("long.bin", format="fasttext")
    data = bytearray(Path("long.bin").read_bytes())
    assert len(Vectors.load("long.bin")) == 1
    struct.pack_into("<2i", data, 44, 1, 99)  # The lengths of its n-grams.
    Path("long.bin").write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        Vectors.load("long.bin")
