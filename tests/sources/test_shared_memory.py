import numpy as np
import pytest

pytestmark = pytest.mark.torch


def test_a_segment_is_used_again_only_when_its_arrays_are_freed():
    from w2v_input._sources.for_torch import Packer, unpack

    pack, kept = Packer(lambda size: np.full(size, size)), {}
    first = pack([100, 3])
    held = unpack(first, kept)[1][:2]
    lost = pack([50])
    others = [unpack(pack([size]), kept)[0] for size in range(60, 70)]
    assert held.tolist() == [3, 3]
    assert [each.tolist() for each in others] == [[size] * size for size in range(60, 70)]
    del held
    again, too_large = pack([90]), pack([900])
    assert (again.key, again.segment) == (first.key, None)
    assert too_large.key is None is not lost.key
    assert unpack(again, kept)[0].tolist() == [90] * 90
    assert unpack(too_large, kept)[0].tolist() == [900] * 900
