import runpy
import sys
from pathlib import Path


def test_the_example_learns_digits_and_doubts_noise(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path / "digits.ebm")])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "export_pytorch.py"))
    lines = capsys.readouterr().out.splitlines()
    accuracy, on_digits, on_noise = (float(line.split()[-1]) for line in lines)
    assert accuracy > 0.85
    assert on_noise > 2 * on_digits
