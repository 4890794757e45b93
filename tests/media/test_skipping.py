"""Frames that no track samples may go undecoded, and the windows must not show it."""

import numpy as np
import pytest

from edgebayes.bundle import VideoInput, Windowing
from edgebayes.compute import ov, store_graph
from edgebayes.features import Extractor
from edgebayes.media import open_clip
from media.test_reading import ffmpeg

SCENE = ("-f", "lavfi", "-i", "testsrc2=size=96x64:rate=30:duration=4.2", "-pix_fmt", "yuv420p")
H264 = ("-c:v", "libx264", "-x264-params", "b-adapt=0:keyint=40")
HEVC = ("-c:v", "libx265", "-preset", "ultrafast", "-x265-params")
GAPS = ("-vf", "select='not(between(n,19,40)+between(n,70,77))'", "-vsync", "passthrough")
MJPEG = ("-c:v", "mjpeg", "-strict", "-1")


@pytest.fixture(scope="module")
def extractors():
    """Every sampled pixel is a feature. The second one's slots do not end with its windows."""

    def showing(fps, frames):
        clip = ov.opset13.parameter([1, frames, 32, 48, 3], np.uint8)
        graph = store_graph(ov.Model(ov.opset13.convert(clip, np.float32), [clip]))
        spec = VideoInput(32, 48, fps, per_frame=False, expects_motion=False)
        return Extractor({"video": (spec, graph)}, Windowing(1, 0.5))

    return showing(4, 4), showing(3.1, 3)


def share_decoded(extractors, path):
    """Checks that the windows are those made from all frames."""
    for extractor in extractors:
        with open_clip(path) as clip:
            expected = list(extractor.from_clip(clip, dense=True))
        found = list(extractor.from_file(path, dense=True))
        assert [(it.start, it.end) for it in found] == [(it.start, it.end) for it in expected]
        for ours, theirs in zip(found, expected, strict=True):
            features = (it.observations["video"].features for it in (ours, theirs))
            assert np.array_equal(*features)
    with open_clip(path, rates=[4]) as thinned, open_clip(path) as whole:
        return len(list(thinned.frames)) / len(list(whole.frames))


@pytest.mark.parametrize(
    ("name", "options", "most"),
    [
        ("plain.mp4", H264, 0.65),
        ("plain.mkv", H264, 0.65),
        ("plain.ts", H264, 0.65),
        ("open.mp4", (*H264[:-1], "b-adapt=0:keyint=20:open-gop=1:b-pyramid=none"), 0.5),
        ("gaps.mp4", (*GAPS, *H264), 0.7),
        ("hevc.mp4", (*HEVC, "log-level=none"), 0.65),
        ("pictures.avi", MJPEG, 0.16),
        ("gaps.mkv", (*GAPS, *MJPEG), 0.2),
    ],
)
def test_fewer_frames_give_the_same_windows(extractors, tmp_path, name, options, most):
    assert share_decoded(extractors, ffmpeg(tmp_path / name, *SCENE, *options)) < most


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("no times.avi", H264),
        ("no times.h264", H264),
        ("interlaced.ts", (*H264, "-flags", "+ildct")),
        ("layers.mp4", (*HEVC, "log-level=none:temporal-layers=1")),
        ("other.mp4", ("-c:v", "mpeg4", "-bf", "2")),
    ],
)
def test_nothing_is_skipped_where_that_might_be_unsafe(extractors, tmp_path, name, options):
    assert share_decoded(extractors, ffmpeg(tmp_path / name, *SCENE, *options)) == 1


def test_trimmed_and_joined_recordings_give_the_same_windows(extractors, tmp_path):
    part = ffmpeg(tmp_path / "part.ts", *SCENE, *H264)
    whole = ffmpeg(tmp_path / "whole.mp4", "-i", part, "-c", "copy")
    trimmed = ffmpeg(tmp_path / "trimmed.mp4", "-ss", "0.7", "-i", whole, "-t", "2", "-c", "copy")
    (joined := tmp_path / "joined.ts").write_bytes(2 * part.read_bytes())
    assert share_decoded(extractors, trimmed) < 1
    assert share_decoded(extractors, joined) < 1
