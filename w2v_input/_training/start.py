"""The model that `train --start-from` goes on from, before it is loaded."""

import os
from typing import NamedTuple

from .._cli.output import report
from .._model.archive import check_saved_model, model_file
from .._model.continuing import WordMatch, check_same_size
from .._shards.contents import describe_file
from .._util.errors import InputError
from .._util.storage.keras_archive import read_member


class Start(NamedTuple):
    file: str
    checksum: str
    vocab_size: int
    vector_size: int

    @classmethod
    def checked(cls, path: str, vector_size: int | None) -> "Start":
        if os.path.isfile(file := model_file(path)) and not file.endswith(".keras"):
            raise InputError(
                f"--start-from needs a .keras file or the folder that train wrote, got {file!r}; "
                "a vector file lacks the context table"
            )
        check_saved_model(file)
        config = read_member(file, "config.json")["config"]
        check_same_size(config["vector_size"], vector_size)
        checksum = describe_file(*os.path.split(os.path.abspath(file))).sha256
        return cls(file, f"sha256 {checksum[:16]}", config["vocab_size"], config["vector_size"])

    def report(self, match: WordMatch) -> None:
        report(
            f"starting from {self.file}: matched {match.matched:,} words, added {match.added:,} "
            f"new ones, and kept {match.kept:,} that the new corpus lacks"
        )
