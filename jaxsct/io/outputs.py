"""How every command writes: under a lock, through a hidden folder, and with a record of what it wrote.

The record holds the digest of each whole file, and of each thing that decided the run. Without `overwrite`,
files are replaced or removed only if they are as recorded, and all that decided them is part of the new run.
So a second run can add a patient or a table, but not drop or change one.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from jaxsct.core.errors import InputError
from jaxsct.io.atomic import writing
from jaxsct.io.digests import digest, file_digest

Run = Mapping[str, object]
"""What decides a result, each under a noun for the messages, such as "model". None and False are left out."""
_CHANGING = "changing"


@contextlib.contextmanager
def output_folder(
    folder: Path, name: str, files: Sequence[Path], run: Run, overwrite: bool, inputs: Iterable[Path] = ()
) -> Iterator[Path]:
    """A hidden folder to fill. If the block succeeds, its files take the place of the earlier ones.

    Whatever stands in the way is refused before the block, and again after it.

    Args:
        name: Tells this output from others in the same folder.
        files: All that the output may hold. The first goes first and appears last, so the files beside it
            always belong to it.
    """
    record, inputs = _record_of(folder / name), list(inputs)
    _check_writable([*files, record])
    with locked(folder / name, files[0]) as stage:
        _replaceable(record, files, run, overwrite, inputs)
        new = stage / "new"
        shutil.rmtree(new, ignore_errors=True)  # what a killed run left
        new.mkdir()
        try:
            yield new
            written = {path.relative_to(new): file_digest(path) for path in new.rglob("*") if path.is_file()}
            earlier = _replaceable(record, [*files, *map(folder.joinpath, written)], run, overwrite, inputs)
            with writing(new):
                new_record = _write_record(stage / "record", run, written)
        except (InputError, OSError) as error:
            if str(new) not in str(error):
                raise
            raise type(error)(str(error).replace(str(new), str(folder))) from error
        for path in earlier:
            path.unlink()
            _prune(path.parent, folder)
        new_record.replace(record)
        _move(new, folder, last=files[0])


@contextlib.contextmanager
def output_file(
    path: Path, run: Run, overwrite: bool, inputs: Iterable[Path] = (), beside: Iterable[Path] = ()
) -> Iterator[Path]:
    """`output_folder` for one file and those that go `beside` it. Gives the path to write to."""
    with output_folder(path.parent, path.name, [path, *beside], run, overwrite, inputs) as new:
        yield new / path.name


@contextlib.contextmanager
def unfinished_file(path: Path, run: Run, overwrite: bool) -> Iterator[None]:
    """Claim a file that the block keeps updating, such as a checkpoint. It stays only if the block fails."""
    record = _record_of(path)
    _check_writable([path])
    with locked(path, path) as stage:
        _replaceable(record, [path], run, overwrite, [])
        _write_record(stage / "record", run, {Path(path.name): _CHANGING}).replace(record)
        try:
            yield
            path.unlink(missing_ok=True)
        finally:
            if not path.exists():
                record.unlink()


def is_finished(folder: Path, name: str, run: Run) -> bool:
    """Whether the output already holds all that this run would write, as it was written."""
    earlier, recorded = _read_record(_record_of(folder / name))
    intact = (path.is_file() and file_digest(path) == recorded[path] for path in recorded)
    return _digests(run).items() <= earlier.items() and all(intact)


def check_unflagged(subject: object, flags: Sequence[str], accepted: bool | str) -> None:
    if flags and not accepted:
        raise InputError(
            f"{subject} is flagged: {' '.join(flags)} Check it, and to export it anyway use --accept-flags"
        )


def _replaceable(
    record: Path, files: Iterable[Path], run: Run, overwrite: bool, inputs: list[Path]
) -> list[Path]:
    """The files that would be replaced or removed, or a refusal that names the first one that must stay."""
    earlier, recorded = _read_record(record)
    found = [path for path in dict.fromkeys([*files, *recorded]) if path.is_file()]
    protected, own = {_identity(path) for path in inputs if path.exists()}, _digests(run)
    for path in found:
        if _identity(path) in protected:
            raise InputError(f"{path} is an input and would be overwritten; choose another output")
    differing = next((noun for noun in earlier if earlier[noun] != own.get(noun)), None)
    for path in [] if overwrite else [path for path in found if path.stat().st_size]:
        if path not in recorded:
            cause = "was not written by this run"
        elif differing in own:
            cause = f"is the work of another run, with another {differing}"
        elif differing:
            cause = f"is the work of another run, whose {differing} would be lost"
        elif recorded[path] not in (_CHANGING, file_digest(path)):
            cause = "has been changed since it was written"
        else:
            continue
        raise InputError(f"{path} {cause}; choose another output, or use --overwrite")
    return found


def _record_of(path: Path) -> Path:
    return path.parent / f".{path.name}.jaxsct"


def _digests(run: Run) -> dict[str, str]:
    """A whole number is the same from the command line, which makes it a float, as from Python."""
    texts = {noun: repr(value) for noun, value in run.items() if value is not None and value is not False}
    return {noun: digest(re.sub(r"(?<=\d)\.0\b", "", text)) for noun, text in texts.items()}


def _write_record(path: Path, run: Run, files: Mapping[Path, str]) -> Path:
    named = {name.as_posix(): each for name, each in sorted(files.items())}
    path.write_text(json.dumps({"run": _digests(run), "files": named}, indent=1))
    return path


def _read_record(path: Path) -> tuple[dict[str, str], dict[Path, str]]:
    """One that is missing or damaged vouches for nothing, and none reaches beyond its folder."""
    try:
        record = json.loads(path.read_bytes())
        files = {path.parent / name: each for name, each in record["files"].items()}
        home = path.parent.resolve()
        return dict(record["run"]), {file: files[file] for file in files if home in file.resolve().parents}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}, {}


@contextlib.contextmanager
def locked(name: Path, output: Path) -> Iterator[Path]:
    """Make the hidden folder, for this run alone. A run that fails leaves no empty folders behind."""
    stage = name.parent / f".partial-{name.name}"
    existing = next(parent for parent in stage.parents if parent.exists())
    with writing(output):
        stage.mkdir(parents=True, exist_ok=True)
    with (stage / "lock").open("a") as lock:
        try:
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(lock.fileno()), (stage / "lock").stat()):
                raise BlockingIOError
        except (BlockingIOError, FileNotFoundError):
            raise InputError(f"another run is writing {output}; wait, or choose another output") from None
        except (ImportError, OSError):
            pass  # Windows and some network drives have no such locks
        try:
            yield stage
        finally:
            shutil.rmtree(stage / "new", ignore_errors=True)  # first, while the lock still keeps others out
            shutil.rmtree(stage, ignore_errors=True)
            _prune(stage.parent, existing)


def _prune(folder: Path, kept: Path) -> None:
    """Remove the empty folders from this one up to the one that is kept."""
    with contextlib.suppress(OSError):
        while folder != kept:
            folder.rmdir()
            folder = folder.parent


def _move(source: Path, target: Path, last: Path) -> None:
    """A new folder appears whole."""
    if source.is_dir() and target.is_dir():
        for path in sorted(source.iterdir(), key=lambda path: last.is_relative_to(target / path.name)):
            _move(path, target / path.name, last)
    else:
        source.replace(target)


def _check_writable(files: Iterable[Path]) -> None:
    for path in files:
        if path.is_dir():
            raise InputError(f"{path} is a folder; the output must be a file")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir():
            raise InputError(f"cannot write {path}: {folder} is a file, not a folder")
        if not os.access(folder, os.W_OK):
            raise InputError(f"cannot write {path}: no permission to write in {folder}")


def _identity(path: Path) -> tuple[int, int]:
    """The same for every name of one file: links, relative paths and changes of case."""
    status = path.stat()
    return status.st_dev, status.st_ino
