import platform
import subprocess
import sys

import pytest

SCRIPT = """
import resource
import numpy as np, tensorflow as tf, w2v_input

w2v_input.from_matrices([[0, 1]], [[1, 0]])
list(tf.data.Dataset.from_generator(lambda: [1.0], output_signature=tf.TensorSpec([])))
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    len([np.ones(1 << 17) for _ in range(100)])
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_freed_buffers_are_reused_even_after_a_generator_has_run():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True)
    assert int(run.stdout) < 2000  # Of 25,600 pages.
