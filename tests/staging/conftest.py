import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf


@pytest.fixture(scope="session")
def read_matrix():
    """Reads a stored matrix as docs/format.md says, with none of the package's code."""

    def read(folder, name):
        described = json.loads(Path(folder, "manifest.json").read_text())[name]
        matrix = np.full(described["shape"], -1)
        for shard in described["shards"]:
            records = tf.data.TFRecordDataset(str(Path(folder, shard["name"])))
            cells = np.concatenate([tf.io.decode_raw(r, described["dtype"]) for r in records])
            block = matrix[slice(*shard["rows"]), slice(*shard["columns"])]
            block[:] = cells.reshape(block.shape)
        return matrix

    return read
