import contextlib
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import savemat

from cnnsim.io.arrays import read_array
from cnnsim.io.tables import parse_table

TABLE = np.array([[0.5, -1, 2], [3, 4.25, 1e-3]])


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1,2\n3,4.25,1e-3",
        "\ufeff0.5, −1, 2\r\n\r\n3, 4.25, 1E-3\r\n",
        "  0.5  -1 2\n# gain 2\n  3 4.25 .001\n",
        "Weights, run 2; final\n\na\tb\tc\n0.5\t-1\t2\n3\t4.25\t0.001\n\t\t\n",
        "3x2 weights\nwest;mid;east\n0,5;-1;2;\n;;;\n3;4,25;0,001;\n",
        '"a","b","c"\n"0,5","-1","2"\n"3","4,25","0,001"\n',
        "0,5 -1 2\n3 4,25 0,001\n",
        ",,,\n,0.5,-1,2\n,3,4.25,0.001\n",
        '0.5,\N{EN DASH}1,2\n""\n"","",""\n3,4.25,1e-3\n',
        "2024-01-02\nt (s),V(1),[-]\n--------\n0.5,-1,2\n3,4.25,1e-3\n",
        '"V1" "V2" "V3"\n"1" 0.5 -1 2\n"2" 3 4.25 0.001\n',
        ",0,1,2\n0,0.5,-1.0,2.0\n1,3.0,4.25,0.001\n",
        '"","V1","V2","V3"\n"1",0.5,-1,2\n"2",3,4.25,0.001\n',
        "sep=;\r0,5;-1;2\r3;4,25;0,001\r",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_tables_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "w.CSV").write_bytes(text.encode(encoding).replace(b"\xff\xfe" * 2, b"\xff\xfe"))
    assert np.array_equal(read_array(tmp_path / "w.CSV"), TABLE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,5\n1,25\n2,5\n", "line 1: '0,5' is either two columns or a decimal comma"),
        ("1,250\t2\n3\t4\n", "may be a decimal comma"),
        ("1.000,5;2\n3;4\n", "thousands"),
        ("1,2,3\n4,5\n", "line 2 has 2 value"),
        ("1,o,3\n4,5,6\n", "line 1, column 2: 'o'"),
        ("1,2,3\n4,,6\n", "line 2, column 2: is empty"),
        ("nan\n1\n", "line 1, column 1: 'nan'"),
        ("1\n#DIV/0!\n2\n", "line 2"),
        ("1\n#N/A\n2\n", "line 2"),
        ("a,b\n", "no row of numbers"),
        ("1\0,\x002", "not UTF-8"),
        ("0,1,2\n0.50,0.25,0.10\n", "column numbers or values"),
        ("0,1,2\n0.5,-1.0,2.0\n3.0,4.25,0.001\n", "column numbers or values"),
        ("0;1;2\n0,5;-1,0;2,0\n3,0;4,25;0,001\n", "column numbers or values"),
        ("0 1\n0.5 0.25", "column numbers or values"),
        ("0\n0.5\n0.25", "header=False in pandas.*as 0.0"),
        ("0,1,2,3\n0,1,1,0\n1,0,0,1\n", "column numbers or values"),
        ('u\n1\n""\n2\n', "line 3, column 1: is empty"),
        ('1\n2\n""\n', "line 3, column 1: is empty"),
        ("1\n#NV\n2\n", "line 2"),
        ("0,5, 1,5\n", "decimal comma"),
        ("0,5\n,\n1,5\n2,5\n", "decimal comma"),
        ("1 2\n3,4\n5.5,6\n7,8\n", "line 1, column 1"),
        ("None 3\n1 2\n3 4\n", "line 1, column 1: 'None'"),
        ("title\n# note\n1,2.5\n\n,\n3,1e999\n5,6\n", "line 6, column 2: '1e999'"),
        ('title\n# note\n,"1",2.5\n\n,\n,3,x\n,5,6\n', "line 6, column 3: 'x'"),
        (",1,0\n1,0,1\n0,1,1\n", "line 1, column 1: is empty"),
        (",0,1\n1,0,1\n1,1,1\n", "line 1, column 1: is empty"),
        (",5,6\n1,2,3\n", "line 1, column 1: is empty"),
        ("", "empty"),
    ],
)
def test_doubtful_tables_are_refused_by_cause(tmp_path, text, cause):
    (tmp_path / "w.txt").write_text(text)
    with pytest.raises(ValueError, match=f"w.txt.*{cause}"):
        read_array(tmp_path / "w.txt")


@pytest.mark.parametrize(
    "text",
    ["0 1 2\n1 0 1\n2 1 0", "0.0 1\n0.5 0.25", "0\n0.5\n1", "0\n1\n0", "0 1 2", "0 1 2 3\n4 5 6 7"],
)
def test_values_that_begin_by_counting_are_no_header(text):
    assert np.array_equal(parse_table(text).ravel(), np.array(text.split(), float))


@pytest.mark.parametrize(
    "value",
    [
        *(
            "<0.1",
            "< 0.1",
            "<0.1 mV",
            "<LOD",
            "(1.5)",
            "~3",
            "about 3",
            "$5",
            "5%",
            "1.5*",
            "1.5 (estimated)",
        ),
        *("None", "NULL", "n.d.", "<NA>", "TRUE", "-Infinity", "-", "\N{EM DASH}", "?", '""'),
    ],
)
@pytest.mark.parametrize("above", ["", "u\n"])
def test_a_first_value_that_is_no_number_is_not_skipped_as_a_title(above, value):
    with pytest.raises(ValueError, match=f"line {1 + len(above) // 2}, column"):
        parse_table(f"{above}{value}\n2\n3\n")


@pytest.mark.parametrize(
    "title", ["Run 3", "run 3", "Run #3", "100 samples of a run", "Table 4.1 (nA)", "nA", "====="]
)
@pytest.mark.parametrize("rows", ["-5\n2", "-5 1\n2 3", "-5 1 4\n2 3 6", "-5\t1\n2\t3"])
def test_a_title_changes_no_value(title, rows):
    expected = np.loadtxt(rows.splitlines(), ndmin=2)
    assert np.array_equal(parse_table(f"{title}\n{rows}"), expected)
    assert np.array_equal(parse_table(rows.replace("-", "\N{EN DASH}")), expected)


def test_nan_is_no_data_only_on_request(tmp_path):
    (tmp_path / "u.csv").write_text("nan,1.5\n2,NaN\n")
    np.testing.assert_array_equal(
        read_array(tmp_path / "u.csv", allow_nan=True), [[np.nan, 1.5], [2, np.nan]]
    )
    with pytest.raises(ValueError, match="line 2, column 2: 'inf'"):
        parse_table("1.5,2\nnan,inf\n", allow_nan=True)


def test_a_named_column_may_start_with_zero():
    assert parse_table("u\n0\n0.5\n1.0\n").ravel().tolist() == [0, 0.5, 1]


def test_a_long_column_takes_little_more_memory_than_its_values():
    text = "u\n" + "1\n0\n" * 50_000
    tracemalloc.start()
    try:
        table = parse_table(text)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert np.array_equal(table[:, 0], np.tile([1, 0], 50_000))
    assert peak < 4 * table.nbytes


@given(st.text('01.,;\t \n"-e#a', max_size=30))
def test_any_text_gives_a_finite_table_or_an_error(text):
    with contextlib.suppress(ValueError):
        table = parse_table(text)
        assert table.ndim == 2
        assert table.size
        assert np.isfinite(table).all()


def test_a_single_column_is_a_signal(tmp_path):
    (tmp_path / "u.txt").write_text("current (µA)\n1.5\n2\n", encoding="cp1252")
    savemat(tmp_path / "u.mat", {"u": [1.5, 2]})
    assert read_array(tmp_path / "u.txt").tolist() == read_array(tmp_path / "u.mat").tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("name", "write"),
    [("w.npy", np.save), ("w.npz", np.savez), ("w.mat", lambda p, w: savemat(p, {"w": sparse.csc_array(w)}))],
)
def test_binary_files_are_read_whole_or_refused(tmp_path, name, write):
    path = tmp_path / name
    write(path, TABLE)
    assert np.array_equal(read_array(path), TABLE)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="truncated"):
        read_array(path)


def test_one_of_several_variables_must_be_chosen(tmp_path):
    savemat(tmp_path / "w.mat", {"a": TABLE, "b": 2 * TABLE})
    assert np.array_equal(read_array(tmp_path / "w.mat", variable="b"), 2 * TABLE)
    with pytest.raises(ValueError, match=r"\['a', 'b'\]"):
        read_array(tmp_path / "w.mat")


@pytest.mark.parametrize(("array", "cause"), [([1j], "real"), ([np.nan], "NaN"), ([{}], "of numbers")])
def test_only_finite_real_numbers_are_read(tmp_path, array, cause):
    np.save(tmp_path / "w.npy", array)
    with pytest.raises(ValueError, match=cause):
        read_array(tmp_path / "w.npy")
