from click.testing import CliRunner

import edgebayes as eb
from edgebayes.cli import main
from edgebayes.media import probe


def test_the_demo_shows_what_it_says(tmp_path):
    result = CliRunner().invoke(main, ["demo", "-o", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output
    *shots, closing = (part.splitlines() for part in result.stdout.strip().split("\n\n"))
    expected = [
        ["bouncing", ", certain"],
        ["swinging", ", certain", "video blank"],
        ["spinning", ", certain", "audio silent"],
        ["not certain"],
        ["no evidence"],
    ]
    for (_, *lines), phrases in zip(shots, expected, strict=True):
        assert len(lines) >= 3
        assert all(phrase in line for line in lines for phrase in phrases), lines
    assert "synthetic" in closing[0]
    assert eb.load(tmp_path / "out" / "demo.ebm").labels == ["bouncing", "spinning", "swinging"]
    video = probe(tmp_path / "out" / "demo.mp4")
    assert video.has_video and video.has_sound and video.duration > 24
