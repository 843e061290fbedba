"""Keeps glibc from handing the pipeline's buffers back to the system after every element."""

import ctypes
import os
import platform
from functools import cache

import tensorflow as tf

# From malloc.h. See mallopt(3).
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_SETTINGS = {
    _M_MMAP_THRESHOLD: 32 << 20,  # The most that glibc allows.
    _M_TRIM_THRESHOLD: 256 << 20,
    _M_TOP_PAD: 64 << 20,  # The size of a thread's heap, which is unmapped whole otherwise.
}
_VARIABLES = ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_", "MALLOC_TOP_PAD_")


@cache
def keep_freed_buffers() -> None:
    """Tunes malloc to keep freed memory, since faulting pages in costs more than filling them.

    This applies to the whole process, unless the user has tuned malloc already.
    """
    is_tuned = any(map(os.getenv, _VARIABLES)) or "malloc" in os.getenv("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        # TensorFlow lowers the mmap threshold at its first generator, so that must come first.
        with tf.init_scope():
            if tf.executing_eagerly():
                list(tf.data.Dataset.from_generator(list, output_signature=tf.TensorSpec([])))
        for parameter, value in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
