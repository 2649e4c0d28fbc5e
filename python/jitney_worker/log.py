"""Records for the server's log and metrics. They share the pipe that `print` writes to, behind a marker."""

from __future__ import annotations

import os
import time
import traceback

from .channel import as_unicode, encode

LONGEST_TEXT = 8000
REPEAT_SECONDS = 1


class Log:
    def __init__(self) -> None:
        self.marker = ""
        self.pipe = 2
        # Whether the run under way is one of the server's own, on made-up rows.
        self.is_trial = False
        self.last_traceback = ("", 0.0)

    def open(self, marker: str) -> None:
        # A model may redirect its standard error.
        self.marker, self.pipe = marker, os.dup(2)

    def record(self, kind: str, value: object) -> None:
        os.write(self.pipe, f"{self.marker}{encode({kind: value})}\n".encode())

    def write(self, level: str, text: str) -> None:
        self.record("Debug" if self.is_trial else level, as_unicode(text[-LONGEST_TEXT:]))

    def exception(self, error: BaseException) -> None:
        """Finding the request at fault repeats an exception several times, and it is logged once."""
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename.startswith("<jitney_worker"):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        last_text, last_time = self.last_traceback
        if text != last_text or time.monotonic() - last_time > REPEAT_SECONDS:
            self.write("Error", text)
            if not self.is_trial:
                self.last_traceback = (text, time.monotonic())


log = Log()


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
