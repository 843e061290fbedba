"""Recognises the `.keras` file of a `Word2Vec`."""

import json
import zipfile

PACKAGE = "w2v_input"


def is_saved_model(path: str) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
        return config["registered_name"] == f"{PACKAGE}>Word2Vec"
    except (OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile):
        return False
