import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from jaxsct import InputError
from jaxsct.core.errors import InputWarning
from jaxsct.io.tables.matrices import read_matrix, write_matrix

MATRIX = np.array([[1.5, -2, 0.25], [4, 5e-3, 6]])


@pytest.fixture
def read(tmp_path):
    def from_text(text, encoding="utf-8", length=None):
        (tmp_path / "A.csv").write_bytes(text.encode(encoding))
        return read_matrix(tmp_path / "A.csv", length=length)

    return from_text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,0.25\r\n4,5e-3,6\r\n",
        "1,5;−2;0,25;\n\n;;;\n4;5E-3;6;",
        '"1,5","-2","0,25"\n"4","0,005","6"',
        "% from MATLAB\n   1.5  -2.0   0.25\n   4.0   0.005  6.0",
        "Sensing matrix\t\t\n\na\tb\tc\n1.5\t-2\t.25\n4\t0.005\t6",
        ",0,1,2\n0,1.5,-2,0.25\n1,4,0.005,6",
        '"V1" "V2" "V3"\n"1" 1.5 -2 0.25\n"2" 4 0.005 6',
        "sensor,a,b,c\nleft,1.5,-2,0.25\nright,4,0.005,6",
        "ID,a,b,c\n17,1.5,-2,0.25\n42,4,0.005,6",
    ],
)
def test_text_as_programs_write_it(read, text, encoding):
    np.testing.assert_array_equal(read(text, encoding), MATRIX)


@pytest.mark.parametrize(
    ("text", "column"),
    [("0,25\n-1,5\n3", [0.25, -1.5, 3]), ("1.5,\n2.5,", [1.5, 2.5]), ("y\n1+2i\n(3-1j)", [1 + 2j, 3 - 1j])],
)
def test_one_column(read, text, column):
    np.testing.assert_array_equal(read(text), np.transpose([column]))


@pytest.mark.parametrize(
    ("text", "message", "expected"),
    [
        ("0,1,2\n1.5,-2,0.25\n4,0.005,6", "taken as titles", MATRIX),
        ("0\n1.5\n4", "taken as titles", MATRIX[:, :1]),
        ("a,b,c,note\n1.5,-2,0.25,good\n4,0.005,6,", "no numbers under 'note'", MATRIX),
    ],
)
def test_a_guess_is_announced(read, text, message, expected):
    with pytest.warns(InputWarning, match=message):
        np.testing.assert_array_equal(read(text, length=2), expected)


def test_a_column_that_counts_the_rows_is_refused_until_it_is_explained(read):
    rows = "1,7.5\n2,7.5\n3,7.5\n4,7.5"
    with pytest.raises(InputError, match="counts the rows"):
        read(f"sample,a\n{rows}")
    np.testing.assert_array_equal(read(f"index,a\n{rows}"), [[7.5]] * 4)
    np.testing.assert_array_equal(read(f"1.0{rows[1:]}"), [[row, 7.5] for row in range(1, 5)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b", "holds no numbers"),
        ("1,2,3\n4,5\n6,7,8\n1,1,1", "line 2 has 2 cells"),
        ("1,2,3\n4,,6", "line 2, column 2 is empty"),
        ("a,b,c\n,2,3\n,5,6", "line 2, column 1 is empty"),
        ("NA,2,3\nNA,5,6", "holds 'NA'"),
        ("1,2,3\n4,1_0,6", "holds '1_0'"),
        ("1,2,3\n4,5,nan", "row 2, column 3"),
        ("n/a\n1\n2", "'n/a' is not a number"),
        ("1,5\n2,5", "two whole numbers or one"),
        ("1.234;567\n89;2.500", "mark in 1.234 on line 1"),
        ('"1,234",5,6\n7,8.5,9', "mark in 1,234 on line 1"),
    ],
)
def test_what_could_be_misread_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, length=3)


@given(
    st.integers(0, 99), st.sampled_from([".npy", ".mat", ".CSV"]), st.integers(1, 4), st.sampled_from([0, 1j])
)
def test_what_is_written_is_read_back(tmp_path_factory, seed, suffix, columns, unit):
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("matrix") / f"x{suffix}"
    array = random.normal(size=(3, columns, 2)) @ [1, unit] * 10.0 ** random.integers(-12, 12)
    write_matrix(path, array, "x")
    np.testing.assert_allclose(read_matrix(path), array, rtol=1e-14)


def test_a_matlab_variable_is_found_by_name_or_by_being_the_only_one(tmp_path):
    path = tmp_path / "data.mat"
    scipy.io.savemat(path, {"Phi": scipy.sparse.csc_array(MATRIX), "n": 3, "note": "text"})
    np.testing.assert_array_equal(read_matrix(path, "A"), MATRIX)
    scipy.io.savemat(path, {"Phi": MATRIX, "Y": MATRIX.T})
    np.testing.assert_array_equal(read_matrix(path, "y"), MATRIX.T)
    np.testing.assert_array_equal(read_matrix(f"{path}:Phi", "y"), MATRIX)
    with pytest.raises(InputError, match=r"Phi \(2 x 3\), Y \(3 x 2\); name one"):
        read_matrix(path, "A")


def test_matlab_7_3_reverses_the_axes(tmp_path):
    with h5py.File(tmp_path / "A.mat", "w", userblock_size=512) as file:
        file["A"] = np.rec.fromarrays([MATRIX.T, -MATRIX.T], names="real,imag")
        file["note"] = np.ones((4, 1), np.uint16)
        file["note"].attrs["MATLAB_class"] = np.bytes_("char")
    np.testing.assert_array_equal(read_matrix(tmp_path / "A.mat"), MATRIX * (1 - 1j))


def write_sparse_7_3(file, name, matrix, rows=None):
    group, matrix = file.create_group(name), scipy.sparse.csc_array(matrix)
    group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(rows or matrix.shape[0]))
    group.update(data=matrix.data, ir=np.uint64(matrix.indices), jc=np.uint64(matrix.indptr))


def test_matlab_7_3_keeps_a_sparse_matrix_as_a_group_and_a_table_as_integers(tmp_path):
    path, sparse = tmp_path / "data.mat", MATRIX * (MATRIX > 1)
    with h5py.File(path, "w", userblock_size=512) as file:
        write_sparse_7_3(file, "Phi", sparse)
        file["table"], file["empty"] = np.ones((6, 1), np.uint32), np.uint64([0, 3])
        file["table"].attrs["MATLAB_class"], file["empty"].attrs["MATLAB_empty"] = np.bytes_("table"), 1
    np.testing.assert_array_equal(read_matrix(path, "A"), sparse)
    with h5py.File(path, "a") as file:
        file["y"] = MATRIX[None, :, 0]
        write_sparse_7_3(file, "A", 2 * sparse)
    np.testing.assert_array_equal(read_matrix(path, "A"), 2 * sparse)


def test_a_header_that_claims_too_much_is_refused(tmp_path):
    with h5py.File(tmp_path / "A.mat", "w", userblock_size=512) as file:
        file.create_dataset("full", (10**6, 10**5), float)
        write_sparse_7_3(file, "tall", MATRIX, rows=10**12)
        write_sparse_7_3(file, "short", MATRIX, rows=1)
    np.lib.format.open_memmap(tmp_path / "A.npy", "w+", np.uint8, (2**15, 2**14))
    with (tmp_path / "A.csv").open("wb") as file:
        file.truncate(2**28 + 1)
    causes = {
        "mat:full": "entries",
        "mat:tall": "entries",
        "mat:short": "damaged",
        "npy": "entries",
        "csv": "MB",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_matrix(tmp_path / f"A.{name}")


def test_huge_damaged_and_unknown_files_are_refused(tmp_path):
    scipy.io.savemat(tmp_path / "huge.mat", {"A": scipy.sparse.csc_array((10**6, 10**4))})
    np.save(tmp_path / "cube.npy", np.ones((2, 2, 2)))
    (tmp_path / "cut.mat").write_bytes((tmp_path / "huge.mat").read_bytes()[:150])
    causes = {"huge.mat": "entries", "cube.npy": "two axes", "cut.mat": "damaged", "A.xlsx": "is not a .npy"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_matrix(tmp_path / name)
