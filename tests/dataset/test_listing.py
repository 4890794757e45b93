from pathlib import Path

import numpy as np
import pytest

import edgebayes as eb
from edgebayes.dataset import Example, Observed, list_clips, tabulate
from edgebayes.features import Observation, Window
from edgebayes.progress import Reporter

CLEAN = "path,label,group\nsub/1.mp4,café,g1\nsub/2.mp4,café,g2\n3.mp4,knock,g2\n"
ROWS = [("sub/1.mp4", "café", "g1"), ("sub/2.mp4", "café", "g2"), ("3.mp4", "knock", "g2")]


def listed(source, root):
    return [(str(it.path.relative_to(root)), it.label, it.group) for it in list_clips(source)]


def table(folder, text, encoding="utf-8"):
    (folder / "clips.csv").write_bytes(text.encode(encoding))
    return folder / "clips.csv"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", ",\n\n,,\n"),
        CLEAN.replace("é", "e\u0301", 1),
        CLEAN.replace("path,label,group", '"Path","LABEL","Group "'),
        CLEAN.replace("knock,g2", "knock,G2"),
        "sep=;\nMy clips, take two\n\n" + CLEAN.replace(",", ";"),
        CLEAN + "3.mp4,knock,g2\n",
        "note,group,label,path\nx,g2,knock,3.mp4\ny,g2,café,sub/2.mp4\n,g1,café,sub/1.mp4",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    assert listed(table(tmp_path, text), tmp_path) == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        (CLEAN.replace("label", "class"), "columns path and label"),
        ("path,label\n", "names no clips"),
        (CLEAN.replace("knock", ""), "line 4: the label is empty"),
        (CLEAN.replace("café", "Café", 1), "'Café' and 'café', which look like one"),
        (CLEAN.replace("knock", "knock, twice"), "line 4: there are more values than columns"),
        (CLEAN.replace("knock", "kn\x1b[31mock"), "line 4.*control code"),
        (CLEAN + "3.mp4,clap,g3\n", "both 'knock' and 'clap'"),
        (CLEAN.replace("group", "label"), "two columns named label"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(eb.InputError, match=cause):
        list_clips(table(tmp_path, text))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(tmp_path, encoding):
    with pytest.raises(eb.InputError, match="not UTF-8"):
        list_clips(table(tmp_path, CLEAN, encoding))


def test_a_folder_has_labels_then_groups_and_its_clutter_is_ignored(tmp_path):
    clutter = ["a/.DS_Store", "a/._1.MP4", "a/Thumbs.db", "a/1.jpg", ".git/x", "README.md"]
    for name in ["a/1.MP4", "b/monday/1.wav", "b/monday/2.wav", *clutter]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert listed(tmp_path, tmp_path) == [
        ("a/1.MP4", "a", str(tmp_path / "a/1.MP4")),
        ("b/monday/1.wav", "b", "monday"),
        ("b/monday/2.wav", "b", "monday"),
    ]
    (tmp_path / "a" / "linked").symlink_to(tmp_path / "b" / "monday")
    assert ("a/linked/2.wav", "a", "linked") in listed(tmp_path, tmp_path)
    (tmp_path / "c").mkdir()
    with pytest.raises(eb.InputError, match="'c' has no clips"):
        list_clips(tmp_path)


def folds_of(labels, groups, contents=None):
    window = Window(0, 1, {"audio": Observation(np.zeros(2, np.float32))})
    observed = [
        Observed(
            Example(Path(str(index)), label, group), (contents or range(999))[index], [window] * 3
        )
        for index, (label, group) in enumerate(zip(labels, groups, strict=True))
    ]
    found = tabulate(observed, sorted(set(labels)), Reporter())
    assert found.weights.sum() == pytest.approx(len(labels))
    return found.folds[::3]


def test_a_group_never_falls_on_both_sides(capsys):
    groups = np.random.default_rng(0).integers(0, 12, 90).astype(str)
    folds = folds_of(list("abc") * 30, groups)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    assert len(set(folds)) == 5 and not capsys.readouterr().err


def test_copies_of_a_clip_never_fall_on_both_sides():
    folds = folds_of(list("ab") * 20, map(str, range(40)), [*range(20), *range(20)])
    assert np.array_equal(folds[:20], folds[20:]) and len(set(folds)) == 5


def test_a_label_with_one_recording_is_split_by_takes_and_the_user_is_told(capsys):
    folds = folds_of(["a"] * 5 + ["b"] * 6, ["once"] * 5 + ["first"] * 3 + ["second"] * 3)
    assert len(set(folds[:5])) > 2 and len(set(folds[5:])) == 2
    assert "optimistic: a." in capsys.readouterr().err
