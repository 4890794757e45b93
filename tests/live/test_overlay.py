import numpy as np
import pytest
from rich.console import Console

from edgebayes.display import annotate, annotate_clip
from edgebayes.display.terminal import summary
from edgebayes.media import open_clip
from live import toy


@pytest.mark.parametrize("size", [(1, 1), (33, 7), (160, 120), (360, 641), (1920, 1080)])
def test_any_picture_is_annotated_in_a_copy(size):
    pixels = toy.picture("red", size=size)
    drawn = annotate(pixels, toy.prediction("拍手\n" * 50, 1))
    assert (drawn.shape, drawn.dtype) == (pixels.shape, np.uint8)
    assert np.array_equal(pixels, toy.picture("red", size=size))
    assert not np.array_equal(drawn, pixels)
    assert np.array_equal(drawn[: size[1] // 2], pixels[: size[1] // 2])


def test_the_overlay_tells_answers_apart():
    answers = [None, *(toy.prediction(it, 1, sure) for it in "ab" for sure in (True, False))]
    assert len({annotate(toy.picture("red"), it).tobytes() for it in answers}) == len(answers)


@pytest.mark.parametrize("video", [True, False])
def test_an_annotated_clip_keeps_its_length_and_sound(toy_model, tmp_path, video):
    source = toy.write_scenes(tmp_path / "in.mp4", [("green", 2)], video=video)
    annotate_clip(source, toy_model.stream(source), tmp_path / "out.mp4")
    with open_clip(tmp_path / "out.mp4") as clip:
        assert list(clip.frames)[-1].end == pytest.approx(2, abs=0.11)
    assert toy_model.predict(tmp_path / "out.mp4").modalities["audio"].label == "green"


def test_a_label_stays_text_in_the_terminal():
    console = Console(width=100)
    with console.capture() as shown:
        console.print(summary(toy.prediction("[bold]\x1b[2J", 1)))
    assert r"[bold]\x1b[2J" in shown.get() and "silent" in shown.get()
