import numpy as np
import pytest

pytestmark = pytest.mark.torch


def test_a_segment_is_used_again_only_when_its_arrays_are_freed():
    from w2v_input._sources.for_torch import _Packer

    pack, kept = _Packer(lambda size: np.full(size, size)), {}
    first = pack([100, 3])
    held = first.unpack(kept)[1][:2]
    lost = pack([50])
    others = [pack([size]).unpack(kept)[0] for size in range(60, 70)]
    assert held.tolist() == [3, 3]
    assert [each.tolist() for each in others] == [[size] * size for size in range(60, 70)]
    del held
    again, too_large = pack([90]), pack([900])
    assert (again.key, again.segment) == (first.key, None)
    assert too_large.key is None is not lost.key
    assert again.unpack(kept)[0].tolist() == [90] * 90
    assert too_large.unpack(kept)[0].tolist() == [900] * 900


def test_pytorch_still_has_the_private_call_that_allocates_shared_memory():
    """If it has gone, `torch.empty(size).share_memory_()` does the same, with a copy."""
    from w2v_input._sources.for_torch import _new_segment

    segment = _new_segment(100)
    assert (segment.is_shared(), segment.numpy().nbytes) == (True, 100)
