"""ISMRMRD's acquisitions, each one readout of all coils, sorted into arrays in BART's dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsct.core.errors import InputError
from jaxsct.io.formats.arrays import check_entries
from jaxsct.io.mri.encoding import Encoding
from jaxsct.io.mri.layout import DIMENSIONS

MAX_ACQUISITIONS = 2**23
COUNTERS = {"contrast": 5, "set": 6, "repetition": 10, "phase": 11, "slice": DIMENSIONS["slices"]}
"""ISMRMRD's counters of frames, and the dimension of BART that each becomes."""
# The numbers of the format's flags.
NOISE, REFERENCE, REFERENCE_AND_IMAGING, REVERSED = 19, 20, 21, 22
NOT_IMAGING = (NOISE, 23, 24, 26, 27, 28, 29, 30, 31)
"""Navigators, phase correction and stabilisation, feedback, dummy scans and surface-coil correction."""
_COMPRESSED = (53, 54, 55, 56)


@dataclass(frozen=True, eq=False)
class Acquisitions:
    source: Any
    """The file, for messages."""
    records: np.ndarray

    @staticmethod
    def read(source: Any, dataset: Any, encoding: Encoding | None = None) -> "Acquisitions":
        if dataset.size > MAX_ACQUISITIONS:
            raise InputError(
                f"{source} claims {dataset.size:,} acquisitions; a scan may have {MAX_ACQUISITIONS:,}"
            )
        every = Acquisitions(source, dataset[()])
        if every.flagged(*_COMPRESSED).any():
            raise InputError(f"{source} has compressed acquisitions, which are not read")
        every = every[every.sizes("data") > 0]
        every._complete_counts(encoding)
        return every

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, chosen: np.ndarray) -> "Acquisitions":
        return Acquisitions(self.source, self.records[chosen])

    @property
    def heads(self) -> np.ndarray:
        return self.records["head"]

    @property
    def steps(self) -> np.ndarray:
        """The two phase-encoding counters of each."""
        return np.stack([self.counter(f"kspace_encode_step_{axis}") for axis in "12"], 1)

    def counter(self, name: str) -> np.ndarray:
        return self.heads["idx"][name].astype(int)

    def sizes(self, field: str) -> np.ndarray:
        """How many real numbers each has in its `data` or its `traj`."""
        return np.fromiter(map(len, self.records[field]), int)

    def places(self, *counters: str) -> np.ndarray:
        """A number that is shared by the repeats of a line within one frame and one value of `counters`."""
        return _numbered(self.steps, *map(self.counter, (*COUNTERS, *counters)))

    def told_apart(self, diffusion: str) -> "Acquisitions":
        """With other slices and sets for lines that are no repeats, and so must not be averaged."""
        users = {f"user_{index}": values for index, values in enumerate(self.counter("user").T)}
        others = users | {name: self.counter(name) for name in ("average", "segment")}
        sets = [values for name, values in others.items() if name == diffusion]
        for name, values in users.items():
            if 0 < (share := self._looping(values)) < 1 and name != diffusion:
                raise InputError(f"{self.source} repeats only some lines for each value of {name}")
            sets += [values] * (share == 1)
        plane = _numbered(self.heads["position"], self.heads["slice_dir"])
        slices = [plane] * (self._looping(plane) == 1)
        records = self.records.copy()
        for name, more in ("set", sets), ("slice", slices):
            records["head"]["idx"][name] = _numbered(self.counter(name), *more)
        return Acquisitions(self.source, records)

    def flagged(self, *flags: int) -> np.ndarray:
        return self.heads["flags"] & np.uint64(sum(1 << flag - 1 for flag in flags)) > 0

    def samples(self) -> list[np.ndarray]:
        """For each, samples x coils, without those that are to be discarded."""
        rows = zip(self.records["data"], self.heads["active_channels"], self._kept(), strict=True)
        return [values.view(np.complex64).reshape(coils, -1).T[kept] for values, coils, kept in rows]

    def points(self) -> list[np.ndarray]:
        """For each, samples x coordinates."""
        rows = zip(self.records["traj"], self.heads["number_of_samples"], self._kept(), strict=True)
        return [values.reshape(count, -1)[kept] for values, count, kept in rows]

    def readout_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """From k = 0 to each one's first sample, and to just after its last."""
        count, centre = (self.heads[name].astype(int) for name in ("number_of_samples", "center_sample"))
        centre = np.where(centre > 0, centre, count // 2)
        return self.heads["discard_pre"] - centre, count - self.heads["discard_post"] - centre

    def frames(self, slices: np.ndarray) -> np.ndarray:
        """Each one's index along BART's dimensions from 4 on, given the slices' counters in their order."""
        frames = np.zeros((len(self), max(COUNTERS.values()) - 3), int)
        for name, axis in COUNTERS.items():
            frames[:, axis - 4] = np.unique(self.counter(name), return_inverse=True)[1]
        frames[:, -1] = np.argsort(slices)[np.searchsorted(np.sort(slices), self.counter("slice"))]
        return frames

    def on_grid(self, grid: Sequence[int], steps: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Each line at its `steps`, with k = 0 of the readout at N // 2. Repeats of a line are averaged."""
        lines, frame_shape = self.samples(), (frames.max(axis=0) + 1).tolist()
        check_entries(self.source, shape := (*grid, self._coils(), *frame_shape))
        kspace = np.zeros(shape, np.complex64, order="F")
        counts = np.zeros((1, *grid[1:], 1, *frame_shape), np.float32)
        firsts = self.readout_ranges()[0] + grid[0] // 2
        for line, first, step, frame in zip(lines, firsts, steps, frames, strict=True):
            low, high = max(first, 0), min(first + len(line), grid[0])
            kspace[(slice(low, high), *step, slice(None), *frame)] += line[low - first : high - first]
            counts[(0, *step, 0, *frame)] += 1
        kspace /= np.maximum(counts, 1)
        return kspace

    def in_order(self, lines: Sequence[np.ndarray], frames: np.ndarray) -> np.ndarray:
        """The `samples` or `points` as samples x readouts x their last axis x frames, padded with zeros."""
        filled = np.zeros(frames.max(axis=0) + 1, int)
        most = int(np.unique(frames, axis=0, return_counts=True)[1].max())
        self._coils()
        check_entries(self.source, shape := (max(map(len, lines)), most, lines[0].shape[1], *filled.shape))
        values = np.zeros(shape, lines[0].dtype, order="F")
        for line, frame in zip(lines, map(tuple, frames), strict=True):
            values[(slice(len(line)), filled[frame], slice(None), *frame)] = line
            filled[frame] += 1
        return values

    def _looping(self, values: np.ndarray) -> float:
        """The share of the image's lines that were measured with each of several values."""
        imaging = ~self.flagged(REFERENCE)
        values = values[imaging]
        if len(np.unique(values)) < 2 or not np.ptp(self.steps, axis=0).any():
            return 0
        pairs = np.unique([self[imaging].places("average"), values], axis=1)
        return float(np.mean(np.bincount(pairs[0]) == len(np.unique(values))))

    def _complete_counts(self, encoding: Encoding | None) -> None:
        """Some converters leave the numbers of samples and of coils at 0."""
        sizes = self.sizes("data") // 2
        samples, coils = (self.heads[name].astype(int) for name in ("number_of_samples", "active_channels"))
        if encoding:
            whole = (samples + coils == 0) & (sizes == encoding.matrix[0] * encoding.receivers)
            samples[whole] = encoding.matrix[0]
        coils = np.where(coils > 0, coils, sizes // np.maximum(samples, 1) * (samples > 0))
        samples = np.where(samples > 0, samples, sizes // np.maximum(coils, 1) * (coils > 0))
        if (wrong := np.flatnonzero(samples * coils != sizes)).size:
            head = self.heads[wrong[0]]
            raise InputError(
                f"{self.source} has an acquisition of {sizes[wrong[0]]} values, whose number_of_samples is "
                f"{head['number_of_samples']} and whose active_channels is {head['active_channels']}"
            )
        self.heads["number_of_samples"], self.heads["active_channels"] = samples, coils

    def _coils(self) -> int:
        counts = np.unique(self.heads["active_channels"])
        if len(counts) > 1:
            raise InputError(f"{self.source} mixes acquisitions of {' and '.join(map(str, counts))} coils")
        return int(counts[0])

    def _kept(self) -> list[slice]:
        ends = self.heads["number_of_samples"].astype(int) - self.heads["discard_post"]
        return list(map(slice, self.heads["discard_pre"].tolist(), ends.tolist()))


def _numbered(*columns: np.ndarray) -> np.ndarray:
    """The rank of each row among the different rows."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()
