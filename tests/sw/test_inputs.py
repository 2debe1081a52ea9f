"""Files of frames as people have them."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kiwicha.hw.config import InputError
from kiwicha.sw.inputs import read_input

VALUES = np.array([[1.5, -2, 3], [4, 0.25, 6]])
TABLES = {
    "plain": "1.5,-2,3\n4,0.25,6\n",
    "numpy.savetxt": "# made today\n1.5e+00 -2.0e+00  3.0e+00\n  4.0e+00 2.5e-01 6.0e+00\n",
    "Excel": "\ufeffa,b,c,\r\n1.5,-2,3,\r\n4,0.25,6,\r\n,,,\r\n",
    "Excel in German": "sep=;\nRun 7;;\na;b;c\n1,5;-2;3\n4;0,25;6",
    "quoted": '"a","b","c"\n"1,5","-2","3"\n"4","0,25","6"\n',
    "tabs": "a\tb\tc\n1.5\t-2\t3\n\n4\t0.25\t6\n",
    "from cell B2": ",,,\n,a,b,c\n,1.5,-2,3\n,4,0.25,6\n",
    "a title with a number": "Run,7\n\nNa,Mg,Al\n1.5,-2,3\n4,0.25,6\n",
    "a title and no header": "Run 7,,\n,,\n1.5,-2,3\n4,0.25,6\n",
    "names that begin with digits": "400nm,500nm,600nm\n1.5,-2,3\n4,0.25,6\n",
    "pandas": ",a,b,c\n0,1.5,-2,3\n1,4,0.25,6\n",
    "pandas without names": ",0,1,2\n0,1.5,-2,3\n1,4,0.25,6\n",
    "pandas without names or index": "0,1,2\n1.5,-2,3\n4,0.25,6\n",
}


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array


def table(tmp_path, text, frame=(3,)):
    (tmp_path / "in.csv").write_bytes(text.encode())
    return read_input(tmp_path / "in.csv", {"a": frame})["a"]


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(name, tmp_path):
    assert np.array_equal(table(tmp_path, TABLES[name]), VALUES)


@pytest.mark.parametrize(
    "text",
    [
        '1,2,"1,200"\n',
        '"1,200","3,400","5,600"\n',
        "a;b;c\n1.200;950;3\n",
        "1.200;3.400;5.600\n",
        "1;2;-12,500\n",
        "1.200\t950\t3\n",
        "1,200\t950\t3\n",
        "1.200\n950\n3\n",
    ],
)
def test_a_mark_that_may_part_thousands_is_refused(text, tmp_path):
    with pytest.raises(InputError, match=r"line \d .*thousands"):
        table(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("1,234;1;2\n0,5;1;2\n", 1.234),
        ("1.234;1;2\n0,5;1;2\n", 1234),
        ("1,234;2.5;3\n", 1234),
        ('"1,234.5",1,2\n', 1234.5),
        ("1.234.567;1;2\n", 1234567),
        ("1\u202f234,5;1;2\n", 1234.5),
        ("1.234,1,2\n", 1.234),
        ("1.234 5.678 9.000\n", 1.234),
        ("\u22121.5D+01 \u22122 \u22123\n4 5 6\n", -15),
    ],
)
def test_a_mark_that_the_table_explains_is_read(text, first, tmp_path):
    assert table(tmp_path, text)[0, 0] == first


@pytest.mark.parametrize("header", [[], ["a,b,c"]])
@pytest.mark.parametrize("at", [0, 1])
@pytest.mark.parametrize(
    "gap", ["NA,NA,NA", ",,", '"","",""', "#N/A,#N/A,#N/A", "null,,-", "?,?,?", "###,1,2", "#NV,1,2", "NA"]
)
def test_a_missing_frame_does_not_shift_the_later_ones(header, at, gap, tmp_path):
    rows = ["1.5,2,3", "4,5,6"]
    rows.insert(at, gap)
    with pytest.raises(InputError, match=f"line {len(header) + at + 1} "):
        table(tmp_path, "\n".join(header + rows))


def test_a_row_is_a_frame_or_else_the_whole_table_is(tmp_path):
    assert np.array_equal(table(tmp_path, TABLES["plain"], (1, 3, 1)), VALUES.reshape(2, 1, 3, 1))
    assert np.array_equal(table(tmp_path, TABLES["plain"], (1, 2, 3)), VALUES.reshape(1, 1, 2, 3))
    assert table(tmp_path, "1\n2\n3\n").tolist() == [[1, 2, 3]]
    assert table(tmp_path, "0,1,2\n3,4,5\n").tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,2,3\n4,,6\n", "line 2 .* value 2"),
        ("1,2,3\n4,5\n", "line 2 .* 2 values"),
        ("1,2,3,cat\n", "'cat'"),
        ("1,2,3\n#DIV/0!,5,6\n", "line 2 .*DIV"),
        ("1,2,3,7\n", "4 columns.*labels"),
        ("1,23;2.5;3\n", "'2.5'"),
        ("a,b,c\n1V,2V,3V\n4,5,6\n", "line 2 .*'1V'"),
        ("~1\n2\n3\n4\n", "line 1 .*'~1'"),
        ("1\n\n2\n3\n", "line 2 .*no values"),
        ("0,1,2\n7,0,255\n", "line 1 .*pandas"),
        ("0,1\n0.1,0.99\n", "line 1 .*pandas"),
        ("1,2,3\na,b,c\n4,5,6\n", "line 2 .*'a'"),
        ("a,b,c\n", "no row of numbers"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(text, words, tmp_path):
    with pytest.raises(InputError, match=words):
        table(tmp_path, text)


@pytest.mark.parametrize("write", [write_hdf5, lambda path, arrays: np.savez(path, **arrays)])
def test_arrays_are_found_by_name_or_as_the_only_frames(write, tmp_path):
    def read(arrays, **wanted):
        write(path := tmp_path / "in.npz", arrays)
        return {name: array.tolist() for name, array in read_input(path, wanted).items()}

    found = {"a": VALUES.tolist()}
    assert read({"run/a": VALUES, "b": -VALUES, "c": [1]}, a=(3,), b=(3,)) == found | {
        "b": (-VALUES).tolist()
    }
    assert read({"x": VALUES, "other": -VALUES}, a=(3,)) == found
    assert read({"frames": VALUES, "note": b"text"}, a=None) == found
    assert read({"frames": VALUES, "labels": [0, 1]}, a=(None,)) == found
    assert read({"X_test": VALUES, "y_test": np.eye(2, 3), "time": [0, 1]}, a=(3,)) == found
    with pytest.raises(InputError, match="among 'test', 'train'"):
        read({"test": VALUES, "train": VALUES}, a=(3,))
    # Misshapen frames are passed on, for the model to refuse. What happens to fit is never taken instead.
    assert read({"frames": VALUES, "labels": np.eye(2, 4)}, a=(4,)) == found
    for others in {"frames": VALUES, "other": np.eye(2, 4)}, {"labels": np.eye(2, 4), "note": b"text"}:
        with pytest.raises(InputError, match="no array for the input 'a'"):
            read(others, a=(4,))


@given(st.sampled_from(list(TABLES.values())), st.integers(0, 40), st.text(' ,;\t\n"#.-e019a\0', max_size=4))
def test_a_spoilt_table_is_read_or_refused(tmp_path_factory, text, at, noise):
    try:
        assert table(tmp_path_factory.getbasetemp(), text[:at] + noise + text[at + 1 :]).shape[1:] == (3,)
    except InputError as error:
        assert "in.csv" in str(error)


@pytest.mark.parametrize("keep", [0, 0.3, 0.99])
def test_a_cut_hdf5_file_is_refused(keep, tmp_path):
    write_hdf5(path := tmp_path / "in.h5", {"a": VALUES})
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(InputError, match=r"in\.h5 is not a whole HDF5"):
        read_input(path, {"a": (3,)})
