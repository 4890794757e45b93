"""Files in awkward forms, made by FFmpeg's own command line."""

import subprocess

import numpy as np
import pytest

import edgebayes as eb
from edgebayes.media import open_clip, probe

PICTURE = ("-f", "lavfi", "-i", "testsrc=size=161x121:rate=10:duration=2")
TONE = ("-f", "lavfi", "-i", "sine=frequency=440:duration=2")  # of amplitude 1/8


def ffmpeg(path, *arguments):
    subprocess.run(["ffmpeg", "-v", "error", *arguments, f"file:{path}"], check=True)
    return path


def read(path):
    with open_clip(path) as clip:
        return [(it.time, it.end, it.pixels()) for it in clip.frames], list(clip.sounds)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("8-bit.wav", ("-c:a", "pcm_u8")),
        ("24-bit.wav", ("-c:a", "pcm_s24le", "-ar", "96000")),
        ("double.wav", ("-c:a", "pcm_f64le")),
        ("8-kHz.m4a", ("-ar", "8000")),
        ("stereo.flac", ("-af", "pan=stereo|c0=c0|c1=c0")),
        ("surround.ogg", ("-af", "pan=5.1|c0=c0|c1=c0|c2=c0|c3=c0|c4=c0|c5=c0", "-c:a", "flac")),
        ("eight.wv", ("-af", "pan=7.1" + "".join(f"|c{channel}=c0" for channel in range(8)))),
        ("http: ü 100%d.mp3", ()),
    ],
)
def test_sound_keeps_its_pitch_level_and_length(tmp_path, name, options):
    frames, sounds = read(ffmpeg(tmp_path / name, *TONE, *options))
    wave, rate = np.concatenate([it.samples for it in sounds]), sounds[0].sample_rate
    assert not frames
    assert np.abs(np.fft.rfft(wave[:rate])).argmax() == 440
    assert wave[rate // 2 : rate].std() == pytest.approx(0.125 / np.sqrt(2), rel=0.08)
    assert (sounds[0].time, sounds[-1].end) == pytest.approx((0, 2), abs=0.1)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_is_applied_as_a_player_applies_it(tmp_path, degrees):
    plain = ffmpeg(tmp_path / "plain.mp4", *PICTURE)
    phone = tmp_path / "phone.mp4"
    remux_with_rotation(plain, phone, degrees)
    played = ffmpeg(tmp_path / "played.mkv", "-i", phone, "-c:v", "ffv1")
    ours, theirs = (read(path)[0][0][2].astype(int) for path in (phone, played))
    assert ours.shape == ((121, 161, 3) if degrees == 180 else (161, 121, 3))
    assert np.abs(ours - theirs).mean() < 2


def remux_with_rotation(source, target, degrees):
    """Sets the matrix in the track's header, since FFmpeg's options for it differ by version."""
    content = bytearray(source.read_bytes())
    cos, sin = (round(part(np.radians(degrees))) << 16 for part in (np.cos, np.sin))
    matrix = np.array([cos, sin, 0, -sin, cos, 0, 0, 0, 1 << 30], ">i4").tobytes()
    start = content.rindex(b"tkhd") + 44
    content[start : start + len(matrix)] = matrix
    target.write_bytes(content)


def test_frames_keep_their_own_times(tmp_path):
    uneven = (
        "-vf",
        "settb=1/1000,setpts=10*N*N",
        "-vsync",
        "passthrough",
        "-enc_time_base",
        "1:1000",
    )
    frames, _ = read(ffmpeg(tmp_path / "uneven.mkv", *PICTURE, *uneven, "-c:v", "ffv1"))
    assert [time for time, *_ in frames] == pytest.approx(np.arange(20) ** 2 / 100, abs=1e-3)


def test_tracks_share_one_clock_that_starts_at_zero(tmp_path):
    late = ("-itsoffset", "1", *TONE, "-c:a", "pcm_s16le", "-output_ts_offset", "500")
    frames, sounds = read(ffmpeg(tmp_path / "late.mkv", *PICTURE, *late))
    assert (frames[0][0], sounds[0].time) == pytest.approx((0, 1), abs=0.01)


def test_time_runs_on_across_joined_recordings(tmp_path):
    part = ffmpeg(tmp_path / "part.ts", *PICTURE, *TONE).read_bytes()
    (tmp_path / "joined.ts").write_bytes(2 * part)
    frames, sounds = read(tmp_path / "joined.ts")
    assert np.all(np.diff([time for time, *_ in frames]) > 0)
    assert (frames[-1][1], sounds[-1].end) == pytest.approx((4, 4), abs=0.15)


def test_a_clock_that_is_set_forward_costs_no_time(tmp_path):
    jump = ("-vf", "setpts='PTS+gte(N,10)*1e6/TB'", "-vsync", "passthrough", "-c:v", "ffv1")
    frames, _ = read(ffmpeg(tmp_path / "jump.mkv", *PICTURE, *jump))
    assert [time for time, *_ in frames] == pytest.approx(np.arange(20) / 10)


def test_album_art_is_not_video(tmp_path):
    cover = ffmpeg(tmp_path / "cover.png", *PICTURE, "-frames:v", "1")
    song = ffmpeg(tmp_path / "song.mp3", *TONE, "-i", cover, "-map", "0", "-map", "1")
    assert (probe(song).has_video, probe(song).has_sound) == (False, True)


@pytest.mark.parametrize(
    ("name", "options"), [("cut.mp4", ()), ("cut.mp4", ("-movflags", "faststart")), ("cut.mkv", ())]
)
@pytest.mark.parametrize("share", [0.3, 0.6, 0.8])
def test_part_of_a_file_does_not_pass_for_all_of_it(tmp_path, name, options, share):
    path = ffmpeg(tmp_path / name, *PICTURE, *TONE, *options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(eb.MediaError, match=f"{name}.*truncated"):
        read(path)


@pytest.mark.parametrize("options", [(), ("-movflags", "frag_keyframe+empty_moov")])
def test_a_clip_trimmed_without_encoding_is_whole(tmp_path, options):
    whole = ffmpeg(tmp_path / "whole.mp4", *PICTURE, *TONE)
    cut = ("-ss", "0.7", "-i", whole, "-t", "1", "-c", "copy", *options)
    frames, sounds = read(ffmpeg(tmp_path / "trimmed.mp4", *cut))
    assert len(frames) >= 10 and sounds


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.mp4", b"", "it is empty"),
        ("text.mp4", b"not a video\n" * 99, "not media"),
        ("notes.txt", b"some notes\n" * 999, "neither video nor sound"),
        ("absent.mp4", None, "no such file"),
    ],
)
def test_what_is_not_media_is_named_with_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(eb.MediaError, match=f"{name}.*{cause}"):
        read(tmp_path / name)


def test_nan_in_a_sound_file_is_refused(tmp_path):
    np.full(8000, np.nan, np.float32).tofile(tmp_path / "raw")
    raw = ("-f", "f32le", "-ar", "8000", "-i", tmp_path / "raw", "-c:a", "copy")
    with pytest.raises(eb.MediaError, match="NaN"):
        read(ffmpeg(tmp_path / "nan.wav", *raw))
