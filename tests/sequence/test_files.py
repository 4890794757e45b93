import numpy as np
import pytest

from edgebayes import MediaError
from edgebayes.sequence import read_sequence
from edgebayes.sequence.files import read_recordings

NAN = np.nan
FRAMES = [[1.5, -2, 3], [NAN, 5, NAN], [NAN, NAN, NAN], [7, 8e-3, 9]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,3\n,5,\n,,\n7,8e-3,9\n",
        "\ufeffx,y,z\r\n1.5,-2,3\r\nNaN,5,N/A\r\n,,\r\n7,0.008,9\r\n,,\r\n",
        "Wrist sensor, left\n\nX;Y;Z\n1,5;-2;3\n;5;\n\n;;\n7;0,008;9",
        "# x y z\n1.5  -2 3\nnan 5 nan\nnan nan nan\n7 0.008 9\n",
        'Time (s)\tx\ty\tz\n0\t"1.5"\t-2\t3\n1\t\t5\t\n2\t\t\t\n3\t7\t.008\t9\n',
        "timestamp,x,y,z,\n10:00:01,1.5,-2,3,\n10:00:02,,5,,\n10:00:03,,,,\n10:00:04,7,.008,9,\n",
        "t,x,y,z,who\ns,g,g,g,-\n0,1.5,-2,3,me\n  \n1,,5,,me\n2,,,,me\n3,7,.008,9,me\n",
        "thumb,index,middle\n1.5,-2,3\n,5,\n,,\n7,8e-3,9\n",
        ",0,1,2\n0,1.5,-2,3\n1,,5,\n2,,,\n3,7,0.008,9\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    path = tmp_path / "a.CSV"
    path.write_bytes(text.encode())
    np.testing.assert_array_equal(read_sequence(path), FRAMES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no row of numbers"),
        (b"x,y\n1,2\n3,oops\n", "line 3: 'oops' is not a number"),
        (b"1,2\n3,4\n5\n", "line 3 has 1 values where others have 2"),
        (b"1,2\n3,4\n5,6,7\n", "line 3 has 3 values"),
        ("1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_named_with_its_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(MediaError, match=f"a.csv: .*{message}"):
        read_sequence(tmp_path / "a.csv")


def test_an_empty_line_is_a_gap_only_in_a_single_column(tmp_path):
    (tmp_path / "a.csv").write_text("pulse\n1\n\n3\n\n")
    np.testing.assert_array_equal(read_sequence(tmp_path / "a.csv"), [[1], [NAN], [3]])


def test_a_separator_at_the_end_of_each_line_is_no_channel(tmp_path):
    (tmp_path / "a.csv").write_text("1,2,\n3,4,\n")
    recording = read_recordings(tmp_path / "a.csv", "x")["x"]
    np.testing.assert_array_equal(recording.arranged(None, 2), [[1, 2], [3, 4]])
    np.testing.assert_array_equal(recording.arranged(None, 3), [[1, 2, NAN], [3, 4, NAN]])


def test_npy_is_read_without_pickle(tmp_path):
    np.save(tmp_path / "a.npy", FRAMES)
    np.testing.assert_array_equal(read_sequence(tmp_path / "a.npy"), FRAMES)
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(MediaError, match="allow_pickle"):
        read_sequence(tmp_path / "a.npy")
