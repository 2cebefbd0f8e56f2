import os

import av
import numpy as np
import pytest

from balgap import BalgapError
from balgap.imaging.video import VideoWriter, estimate_frame_count, read_video_frames

CONTAINERS = [("mp4", "mpeg4"), ("mp4", "libx264"), ("mkv", "libx264"), ("avi", "mpeg4"), ("webm", "libvpx")]


def encode_video(path, images, codec="mpeg4", rotation=0, timestamps=None):
    with av.open(path, "w") as container:
        height, width = images[0].shape[:2]
        stream = container.add_stream(codec, 10, width=width, height=height, bit_rate=10**6)
        if rotation:
            stream.set_display_rotation(rotation)
        for image, timestamp in zip(images, timestamps or range(len(images)), strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def create_noise_frames(count=40):
    return np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), np.uint8)


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS)
def test_intact_video_yields_every_frame(tmp_path, suffix, codec):
    path = encode_video(tmp_path / f"a.{suffix}", create_noise_frames(), codec)
    assert [frame.index for frame in read_video_frames(path, 3)] == list(range(0, 40, 3))
    assert estimate_frame_count(path) == 40


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS)
def test_variable_frame_rate_is_not_reported_as_damage(tmp_path, suffix, codec):
    path = encode_video(tmp_path / f"a.{suffix}", create_noise_frames(6), codec, timestamps=[0, 1, 2, 30, 31, 50])
    assert len(list(read_video_frames(path))) == 6


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS)
@pytest.mark.parametrize("damage", ["zeroed", "truncated"])
def test_damaged_video_raises_with_the_frame_index(tmp_path, suffix, codec, damage):
    path = encode_video(tmp_path / f"a.{suffix}", create_noise_frames(), codec)
    data = path.read_bytes()
    start, length = len(data) // 2, len(data) // 5
    path.write_bytes(data[:start] + (bytes(length) + data[start + length :] if damage == "zeroed" else b""))
    frames = []
    with pytest.raises(BalgapError) as error:
        for frame in read_video_frames(path):
            frames.append(frame)
    if (suffix, damage) == ("mp4", "truncated"):  # the index at the end of the file is lost
        assert "not a readable video" in str(error.value)
    else:
        assert 0 < len(frames) < 40
        assert f"{path} is damaged at frame {len(frames)} " in str(error.value)


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_display_rotation_is_applied(tmp_path, rotation):
    upright = np.zeros((48, 64, 3), np.uint8)
    upright[:16, :32] = 255
    path = encode_video(tmp_path / "a.mp4", [np.rot90(upright, -rotation // 90)], rotation=rotation)
    (frame,) = read_video_frames(path)
    assert np.array_equal(frame.image > 127, upright > 127)


def test_written_video_with_odd_size_and_non_utf8_name_reads_back(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.mp4")
    with VideoWriter(path) as writer:
        for _ in range(3):
            writer.write_frame(np.full((37, 51, 3), (200, 30, 30), np.uint8), 29.97)
    frames = list(read_video_frames(path))
    assert [frame.image.shape for frame in frames] == [(37, 51, 3)] * 3
    assert frames[0].image.mean(axis=(0, 1)) == pytest.approx((200, 30, 30), abs=6)
    assert frames[0].frame_rate == pytest.approx(29.97, abs=0.01)
