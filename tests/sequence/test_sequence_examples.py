import runpy
import sys
from pathlib import Path

from scipy.io import savemat

from sequence_samples import gestures, poses

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_two_sensors_are_fused(tmp_path, monkeypatch, capsys):
    for index, (joints, wrist) in enumerate(
        zip(poses(8, "kinect20")[0], gestures(8)[0], strict=True)
    ):
        arrays = {"skeleton": {"d_skel": joints.transpose(1, 2, 0)}, "inertial": {"d_iner": wrist}}
        for sensor, array in arrays.items():
            (folder := tmp_path / sensor.title()).mkdir(exist_ok=True)
            savemat(folder / f"a{index // 8}_s{1 + index % 8}_t1_{sensor}.mat", array)
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path)])
    runpy.run_path(str(EXAMPLES / "fuse_sensors.py"))
    assert capsys.readouterr().out == "skeleton: 100.0%\ninertial: 100.0%\nfused: 100.0%\n"


def test_pushed_poses_are_followed(capsys):
    runpy.run_path(str(EXAMPLES / "push_poses.py"))
    answers = [line.split()[-1] for line in capsys.readouterr().out.splitlines()]
    assert "wave" in answers
    assert "kick" in answers[answers.index("wave") :]
