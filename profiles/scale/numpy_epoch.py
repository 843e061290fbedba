"""An epoch of the kernel's steps as `fit` takes them, but with NumPy in place of tf.data."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from w2v_input import Vectors
from w2v_input._io import defaults
from w2v_input._io.errors import check_ids
from w2v_input._io.process import map_ahead, thread_count
from w2v_input._kernel.dealing import Panels, SharedBlock
from w2v_input._kernel.shared_step import SharedKernel, Snapshot
from w2v_input._kernel.simd import padded
from w2v_input._kernel.step import (
    Arrays,
    Block,
    Threads,
    Update,
    Workers,
    fill_with_noise,
    rate_damping_for,
)
from w2v_input._staging.manifest import Manifest, Matrix, read_manifest
from w2v_input._staging.plan import Layout, full_columns, noise_ratio
from w2v_input._staging.shards import read_vocabulary_file
from w2v_input._vectors.contents import centred

_LABELS = np.array([[1], [0], [0], [1], [0], [0]])
_HEADER, _FOOTER = 12, 4  # The bytes around a TFRecord.
_BLOCKS_AHEAD = 3


def train(staged: str, vector_size: int) -> Vectors:
    manifest = read_manifest(staged)
    vocabulary, layout = read_vocabulary_file(staged, manifest)
    shape = len(vocabulary), vector_size
    tables = [padded(np.broadcast_to(np.float32(0), shape)) for _ in range(2)]
    fill_with_noise([table[:, : shape[1]] for table in tables], defaults.DEFAULT_SEED)
    ratio = noise_ratio(vocabulary.counts, *map(manifest.settings.get, ("sample", "ns_exponent")))
    full = full_columns(vocabulary.counts, manifest.settings["sample"])
    damping = rate_damping_for(layout.columns, full, shape[1])
    weights = Arrays(*tables, ratio.astype(np.float32), damping)
    panels, snapshot = Panels(layout.targets()), Snapshot(tables, None)
    update = Update(defaults.TEXT_NEGATIVE_WEIGHT, symmetric=True)
    kernel = SharedKernel(update, shape[1], Threads(thread_count(None)), panels)

    def read(block: Block) -> SharedBlock | None:
        for ids in block[:2]:
            check_ids("ids", ids, len(vocabulary))
        return panels.deal(block)

    rows = manifest.positive.shape[0]
    rates = defaults.text_learning_rate(rows) * np.linspace(1, 0.01, rows // 2)
    for step, block in enumerate(map_ahead(read, _blocks(staged, manifest, layout), 1, 1)):
        kernel.train(weights, snapshot, block, rates[step], step, Workers())
    return Vectors(vocabulary.words, centred(weights.words[:, : shape[1]], vocabulary.counts))


def _blocks(staged: str, manifest: Manifest, layout: Layout) -> Iterator[Block]:
    targets, draw_of_column = layout.targets(), layout.draw_of_column().astype(np.intp)
    positive, negative = (_mapped_rows(staged, each) for each in manifest.matrices.values())

    def block_of(step: int) -> Block:
        rng, cells = np.random.default_rng(step), np.empty((len(_LABELS), len(targets)), np.int32)
        for i, row in enumerate(np.flatnonzero(_LABELS)):
            np.concatenate(positive[2 * step + i], out=cells[row])
        for i, row in enumerate(np.flatnonzero(1 - _LABELS)):
            draws = rng.permutation(np.concatenate(negative[4 * step + i], dtype=np.int32))
            draws.take(draw_of_column, out=cells[row], mode="clip")
        return Block(targets, cells, _LABELS)

    return map_ahead(block_of, range(len(positive) // 2), _BLOCKS_AHEAD, thread_count(None))


def _mapped_rows(staged: str, matrix: Matrix) -> list[list[NDArray]]:
    """Returns each row as its piece of every band."""
    rows: list[list[NDArray]] = [[] for _ in range(matrix.shape[0])]
    for shard in matrix.shards:
        content = np.memmap(Path(staged, shard.name), mode="r").view(np.ndarray)
        row_bytes = (shard.columns[1] - shard.columns[0]) * np.dtype(matrix.dtype).itemsize
        for i, row in enumerate(range(*shard.rows)):
            start = _HEADER + i // matrix.tile_rows * (_HEADER + _FOOTER) + i * row_bytes
            rows[row].append(content[start : start + row_bytes].view(matrix.dtype))
    return rows
