"""Reads WAV files, with one sample per window of frames."""

import re
from dataclasses import asdict, dataclass

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..._util.errors import InputError
from ..buffers import Empty
from ..source import Record, Spec
from .reader import Reader, Survey, even_chunks

# libsndfile reads what there is of a truncated file, and says so only in its log.
_CUT = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.M)
_CUT_RF64 = "does not match value from 'ds64' chunk"
_UNKNOWN_SIZE = 0x7FFF0000  # A recorder that cannot seek back claims at least this many bytes.


@dataclass(frozen=True)
class WavReader(Reader):
    window: int
    hop: int
    pad_end: bool

    @property
    def options(self) -> Record:
        return asdict(self)

    def key(self, limit: int) -> list[object]:
        return ["wav", limit, self.window, self.hop, self.pad_end]

    def spec(self, path: str) -> Spec:
        return Spec((None, self.window, soundfile.info(path).channels), "float32")

    def survey(self, path: str, limit: int) -> Survey:
        info = soundfile.info(path)
        if info.format not in ("WAV", "WAVEX", "RF64"):
            raise InputError(f"{path!r} is {info.format}, not WAV; read it with your own function")
        cut = _CUT.search(info.extra_info)
        if (cut and int(cut[2]) < int(cut[1]) < _UNKNOWN_SIZE) or _CUT_RF64 in info.extra_info:
            raise InputError(f"{path!r} is cut short: it has less sound than its header says")
        if info.frames < self.window and not self.pad_end:
            raise InputError(
                f"{path!r} has {info.frames:,} frames, fewer than window={self.window}; "
                "leave it out, or give pad_end=True"
            )
        windows = max(0, (info.frames - self.window) // self.hop + 1)
        covered = (windows - 1) * self.hop + self.window if windows else 0
        windows += self.pad_end and max(covered, windows * self.hop) < info.frames
        # What lies between windows is read too.
        sample_bytes = max(self.window, self.hop) * info.channels * np.float32().itemsize
        kind = f"{info.channels} channel(s) at {info.samplerate} Hz"
        return Survey(kind, list(even_chunks(windows, sample_bytes, limit)))

    def read(self, path: str, start: int, stop: int, empty: Empty) -> NDArray[np.float32]:
        with soundfile.SoundFile(path) as file:
            file.seek(start * self.hop)
            windows = empty((stop - start, self.window, file.channels), np.float32)
            if self.hop == self.window:
                file.read(out=windows.reshape(-1, file.channels), fill_value=0)
                return windows
            frames = (stop - start - 1) * self.hop + self.window
            signal = file.read(frames, "float32", always_2d=True, fill_value=0)
        windows[:] = sliding_window_view(signal, self.window, axis=0)[:: self.hop].swapaxes(1, 2)
        return windows
