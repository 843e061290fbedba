import pytest
import tensorflow as tf

from w2v_input._staging.shards import describe_file, write_records


@pytest.mark.parametrize("records", [[], [b""], [b"a", bytes(range(256)) * 5000, b"\xff" * 9]])
def test_the_bytes_are_those_of_tensorflows_writer(tmp_path, records):
    with tf.io.TFRecordWriter(str(tmp_path / "theirs")) as writer:
        for record in records:
            writer.write(record)
    assert write_records(str(tmp_path), "ours", records) == describe_file(str(tmp_path), "ours")
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
