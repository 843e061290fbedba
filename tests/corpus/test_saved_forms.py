"""The same text gives the same shards, however it was saved."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import sys
import tarfile
import tempfile
import unicodedata
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from w2v_input import InputError, stage

LINES = ["Naïve café, she said", 'a "second" line; Ångström', "नमस्ते दुनिया"] * 3
TEXT = "".join(f"{line}\n" for line in LINES)
PLAIN = TEXT.encode()


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def tarred(data):
    buffer, member = io.BytesIO(), tarfile.TarInfo("text")
    member.size = len(data)
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def table(header=("id", "Text"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows([header, *enumerate(LINES)])
    return buffer.getvalue()


FIRST, REST = PLAIN.split(b"\n", 1)
JSON_LINES = "".join(json.dumps({"id": 1, "text": line}) + "\n" for line in LINES)
PROSE = {
    "mark": TEXT.encode("utf-8-sig"),
    "joined marks": TEXT.replace("\n", "\n\ufeff").encode(),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16-be": f"\ufeff{TEXT}".encode("utf-16-be"),
    "utf-16 without a mark": TEXT.encode("utf-16-le"),
    "utf-32": TEXT.encode("utf-32"),
    "crlf": PLAIN.replace(b"\n", b"\r\n"),
    "cr": PLAIN.replace(b"\n", b"\r"),
    "no last line end": PLAIN.rstrip(),
    "blank lines": b"\n" + PLAIN.replace(b"\n", b"\n \n\n"),
    "tabs": PLAIN.replace(b" ", b"\t"),
    "no-break spaces": TEXT.replace(" ", "\u00a0").encode(),
    "decomposed": unicodedata.normalize("NFD", TEXT).encode(),
    "gz": gzip.compress(TEXT.encode("utf-16"), mtime=0),
    "joined gz": gzip.compress(PLAIN[:4], mtime=0) + gzip.compress(PLAIN[4:], mtime=0),
    "bz2": bz2.compress(PLAIN),
    "xz": lzma.compress(PLAIN),
    "joined bz2": b"".join(bz2.compress(part) for part in (PLAIN[:4], b"", PLAIN[4:])),
    "joined xz": b"".join(lzma.compress(part) for part in (PLAIN[:4], PLAIN[4:])),
    "zip": zipped({"d/": b"", "d/b": lzma.compress(REST), "d/a": FIRST, "__MACOSX/d/a": b"\0"}),
}
TABLES = {
    "csv": table().encode(),
    "excel": ("sep=;\r\n" + table(delimiter=";") + ";\r\n").encode("utf-8-sig"),
    "titled": f"Reviews\n\n{table(header=('id', ' text '))}".encode(),
    "unicode text": table(delimiter="\t").encode("utf-16"),
    "unquoted tsv": "".join(["id\ttext\n", *(f'1\t"{line}\n' for line in LINES)]).encode(),
    "spark": table(doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL).encode(),
    "one column": f"text\n{TEXT}".encode(),
    "a cell of lines": ('text,id\n"' + TEXT.replace('"', '""') + '",1').encode(),
    "jsonl": JSON_LINES.encode(),
    "half an emoji": JSON_LINES.replace('said"', 'said\\ud83d"').encode(),
    "jsonl with gaps": gzip.compress(f'{JSON_LINES}\n{{"text": null}}'.encode(), mtime=0),
}


@pytest.fixture
def staged_from(tmp_path, contents):
    def staged_from(data, name="corpus", **options):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        (folder / name).write_bytes(data)
        return contents(stage(folder / name, folder / "out", min_count=1, rows=8, **options))

    return staged_from


@pytest.mark.parametrize("form", PROSE)
def test_prose(staged_from, form):
    assert staged_from(PROSE[form]) == staged_from(PLAIN)


@pytest.mark.parametrize("form", TABLES)
def test_a_field(staged_from, form):
    assert staged_from(TABLES[form], field="text") == staged_from(PLAIN)


ODD_NAMES = ["-", "[a].gz", " ü 'x' $HOME %TEMP%"]
ODD_NAMES += [] if os.name == "nt" else ["*?\n"]
ODD_NAMES += [os.fsdecode(b"caf\xe9")] if sys.platform == "linux" else []


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_names(staged_from, name):
    assert staged_from(PLAIN, name) == staged_from(PLAIN)


def test_options_settle_what_content_cannot(staged_from):
    expected = staged_from(PLAIN)
    assert staged_from(TEXT.encode("utf-16-le"), encoding="utf-16-le") == expected
    assert staged_from(table().partition("\n")[2].encode(), field=2) == expected
    assert staged_from(PLAIN, "prose.csv", format="text") == expected
    assert staged_from(table(("", 0)).encode(), field=0) == expected  # As pandas names columns.


def test_tabs_separate_where_commas_could(read, tmp_path):
    (tmp_path / "a").write_text("1\tHello, you, there\n2\tBye, now, then\n")
    assert read(tmp_path / "a", field=2) == [["hello", "you", "there"], ["bye", "now", "then"]]


def test_quotes_that_begin_late_in_a_tsv_file(read, tmp_path):
    (tmp_path / "a").write_text("id\ttext\n" + "1\tplain\n" * 140_000 + '2\t"Hi" he said\n')
    with pytest.raises(InputError, match=r"line 140002.*--format tsv"):
        read(tmp_path / "a", field="text")
    assert read(tmp_path / "a", field="text", format="tsv")[-1] == ["hi", "he", "said"]


def test_both_pieces_of_advice_on_undecodable_bytes_work(read, tmp_path):
    path, text = tmp_path / "a", "naïve café"
    for data, option in (
        (text.encode().replace(b" ", b"\x92 "), {"errors": "ignore"}),
        (text.encode("cp1252"), {"encoding": "cp1252"}),
    ):
        path.write_bytes(data)
        with pytest.raises(InputError, match="--{} {}".format(*option, *option.values())):
            read(path)
        assert read(path, **option) == [text.split()]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_damage_to_a_later_stream_never_shortens_the_text(read, tmp_path, compress):
    """If bz2 or lzma fails here, Python has changed `_trailing_error`, which `unpack` sets."""
    first, second = compress(PLAIN), compress(PLAIN)
    (tmp_path / "a").write_bytes(first + second)
    assert len(read(tmp_path / "a")) == 2 * len(LINES)
    for place in range(len(second)):
        flipped = second[:place] + bytes([second[place] ^ 1]) + second[place + 1 :]
        (tmp_path / "a").write_bytes(first + flipped)
        with suppress(InputError):
            assert len(read(tmp_path / "a")) == 2 * len(LINES)


def test_standard_input_that_trickles(staged_from, tmp_path, contents, monkeypatch):
    class Trickle(io.RawIOBase):
        read_byte = io.BytesIO(PROSE["xz"]).read

        def readable(self):
            return True

        def readinto(self, buffer):
            byte = self.read_byte(1)
            buffer[: len(byte)] = byte
            return len(byte)

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(Trickle())))
    assert contents(stage("-", tmp_path / "out", min_count=1, rows=8)) == staged_from(PLAIN)


@pytest.mark.parametrize(
    ("name", "data", "field", "cause"),
    [
        ("a", b"plain line\n" * 20_000 + b"caf\xe9", None, "line 20001 of .*--encoding"),
        ("a", "a\nb\n\ud800c".encode("utf-16", "surrogatepass"), None, "line 3 of .*utf-16"),
        ("a", "a\n€".encode()[:-1], None, "line 2 of"),
        ("a", np.random.default_rng(0).bytes(999).replace(b"\0", b""), None, "not text"),
        ("a", tarred(PLAIN), None, "tar archive"),
        ("a", zipped({"b.txt": b"caf\xe9"}), None, r"a/b\.txt"),
        *(("a", PROSE[form][:-9], None, "cannot read") for form in ("gz", "bz2", "xz", "zip")),
        ("a", TABLES["csv"], None, "CSV.*id,Text.*--field"),
        ("a.TSV.gz", PLAIN, None, "CSV.*--field.*--format text"),
        ("a", TABLES["jsonl with gaps"], None, "JSON Lines.*--field"),
        ("a", TABLES["csv"], "body", "no column 'body'.*'id', 'Text'"),
        ("a", b"id,text\n1,a\n2,b, c\n", "text", "line 3 of .* 3 fields instead of 2"),
        ("a", b"id,text\n1,a\n2\n", "text", "line 3 of .* 1 fields"),
        ("a", b'id,text\n1,a\n2,"b\n3,c\n', "text", "quotes.*from line 3"),
        ("a", TABLES["jsonl"], "body", "no column 'body'.*'text'"),
        ("a", TABLES["jsonl"], "id", "line 1 .*must hold text"),
        ("a", TABLES["jsonl"][:-9], "text", "line 9 of .*not a whole JSON object"),
        ("a", b'[{"text": "a b"}]', "text", "one on each line"),
        ("a", b'[\n {"text": "a b"}\n]', "text", "one on each line"),
        ("a", TABLES["csv"], "9" * 5000, "no column"),
        ("a", b'{"text": "caf\\udce9"}', "text", "line 1 .*udce9.*no character"),
        ("a", b"id,text,stars\n1,a,5\n2,good\nbye,4\n", "text", "line 3 .*2 fields.*line end"),
        ("a", b"Rating (1-5),Text\n5,good\n", None, "CSV.*--field"),
        ("a", b"5,It's good!\n" * 20, None, "CSV.*--field"),
        ("a", b'["a", "b"]\n', None, "JSON Lines"),
    ],
    ids=lambda value: value[:50] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(read, tmp_path, name, data, field, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=cause) as refusal:
        read(tmp_path / name, field=field)
    assert repr(str(tmp_path / name))[1:-1] in str(refusal.value)


@pytest.mark.parametrize(
    "text", ["Well, yes\nWell, no\n" * 20, "Hi,you\nno comma\nnor here\n", "{sic} a"]
)
def test_prose_is_not_taken_for_a_table(read, tmp_path, text):
    (tmp_path / "a").write_text(text)
    assert len(read(tmp_path / "a")) == len(text.splitlines())


@pytest.mark.parametrize(("forms", "field"), [(PROSE, None), (TABLES, "text")])
def test_any_damage_gives_words_or_one_clear_line(read, tmp_path, forms, field):
    path, was_read = tmp_path / "damaged", []

    @settings(max_examples=150)
    @given(st.sampled_from([*forms.values()]), st.data())
    def check(saved, data):
        start = data.draw(st.integers(0, len(saved)))
        stop = data.draw(st.integers(start, start + 3) | st.just(len(saved)))
        damaged = saved[:start] + data.draw(st.binary(max_size=3)) + saved[stop:]
        path.write_bytes(damaged)
        try:
            words = [word for line in read(path, field=field) for word in line]
        except InputError as refusal:
            assert damaged != saved
            assert repr(str(path))[1:-1] in str(refusal)
            assert "\n" not in str(refusal)
            was_read.append(False)
        else:
            assert all(word.isprintable() or "\u200d" in word for word in words)
            was_read.append(True)

    check()
    assert 0.2 < np.mean(was_read) < 0.9


@pytest.mark.parametrize("text", ["Report / 2025 / 7 | 12, 33 / 12 | 7", "7 | 12, 33| / 12 | 7|"])
def test_candidates_with_titles_or_stray_bars_are_not_read_as_prose(read, saved, text):
    with pytest.raises(InputError, match=r"line 1 .* is malformed"):
        read(saved(text, "lists.txt"))
