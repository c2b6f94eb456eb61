import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsct import InputError
from jaxsct.io.outputs import output_file, output_folder


def write(folder, names, run, overwrite=False):
    with output_folder(folder, "test", [folder / "main"], run, overwrite) as staged:
        for name in names:
            (staged / name).parent.mkdir(exist_ok=True)
            (staged / name).write_text(repr(run))


def visible(folder):
    return {
        str(path.relative_to(folder)): path.read_text() for path in folder.rglob("[!.]*") if path.is_file()
    }


NAMES = st.sets(st.sampled_from(["main", "a", "b/c"]), min_size=1)
RUNS = st.dictionaries(st.sampled_from("xy"), st.sampled_from([0, 1]))


@given(first=NAMES, second=NAMES, runs=st.tuples(RUNS, RUNS), users=st.sampled_from(["a", "b/c", "b/own"]))
def test_only_a_runs_own_unchanged_files_are_ever_lost(tmp_path_factory, first, second, runs, users):
    folder = tmp_path_factory.mktemp("out")
    write(folder, first, runs[0])
    (folder / users).parent.mkdir(exist_ok=True)
    (folder / users).write_text("mine")
    if users in first | second or not runs[0].items() <= runs[1].items():
        before = visible(folder)
        with pytest.raises(InputError, match="--overwrite"):
            write(folder, second, runs[1])
        assert visible(folder) == before
        write(folder, second, runs[1], overwrite=True)
    else:
        write(folder, second, runs[1])
    kept = {} if users in first | second else {users: "mine"}
    assert visible(folder) == dict.fromkeys(second, repr(runs[1])) | kept


def test_a_file_that_appears_during_the_work_stays(tmp_path):
    with (
        pytest.raises(InputError, match="not written by this run"),
        output_file(tmp_path / "a", {}, False) as staged,
    ):
        staged.write_text("new")
        (tmp_path / "a").write_text("mine")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "mine")]


def test_a_record_reaches_nothing_beyond_its_folder(tmp_path):
    write(tmp_path / "out", ["main"], {})
    (tmp_path / "other").write_text("mine")
    (tmp_path / "out/.test.jaxsct").write_text(json.dumps({"run": {}, "files": {"../other": "changing"}}))
    write(tmp_path / "out", ["main"], {}, overwrite=True)
    assert (tmp_path / "other").exists()


def test_what_cannot_be_written_is_refused_before_the_work(tmp_path):
    (tmp_path / "input").write_text("")
    (tmp_path / "link").symlink_to(tmp_path / "input")
    for name, cause in ("link", "is an input"), (".", "is a folder"), ("input/file", "is a file"):
        with (
            pytest.raises(InputError, match=cause),
            output_file(tmp_path / name, {}, True, [tmp_path / "input"]),
        ):
            pytest.fail("the work began")
