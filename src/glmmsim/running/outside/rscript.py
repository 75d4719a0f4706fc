"""A long-lived R process that takes numbers and answers with a line."""

import shutil
import subprocess
import threading
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np

from glmmsim.arrays import Floats
from glmmsim.errors import GlmmsimError

_SERVER = Path(__file__).with_name("lme4_server.R")
_MARK = "glmmsim\t"
_NO_LME4 = 3
_own = threading.local()


class SessionEnded(Exception):
    """R died before it answered."""


class Session:
    def __init__(self) -> None:
        program = shutil.which("Rscript")
        if program is None:
            raise GlmmsimError("An lme4 method needs R, but there is no Rscript on the PATH.")
        # R runs any .Rprofile in its working folder, so it must not start in a study's. In a
        # session of its own it gets no Ctrl-C, which would pass for a failed fit.
        self._process = subprocess.Popen(
            [Path(program).absolute(), _SERVER.name],
            cwd=_SERVER.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.close = weakref.finalize(self, _end, self._process)
        try:
            self.lme4_version, self.r_version = self._reply()[1].split()
        except SessionEnded as ended:
            if self._process.wait() == _NO_LME4:
                advice = 'In R, run install.packages("lme4").'
                raise GlmmsimError(f"{program} cannot load the package lme4. {advice}") from ended
            raise GlmmsimError(f"{program} did not start: {ended}") from ended

    def ask(self, request: Floats) -> tuple[Floats, str]:
        assert self._process.stdin
        try:
            self._process.stdin.write(np.append(len(request), request).tobytes())
            self._process.stdin.flush()
            return self._reply()
        except BaseException as error:
            # After an interruption, the next reply would answer this request and not its own.
            self.close()
            if isinstance(error, OSError):
                raise SessionEnded(error.strerror) from error
            raise

    def _reply(self) -> tuple[Floats, str]:
        assert self._process.stdout
        last_words = ""
        for raw in self._process.stdout:
            line = raw.decode(errors="replace")
            if line.startswith(_MARK) and line.endswith("\n"):
                _, numbers, text = line.split("\t", 2)
                return np.array(numbers.split(), dtype=float), text.strip()
            last_words = f"{last_words} {line.strip()}"[-300:]
        raise SessionEnded(last_words.strip())


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(OSError), process:
        pass


def session() -> Session:
    """This thread's R process, started on first use and again after it has died."""
    if not hasattr(_own, "session") or not _own.session.close.alive:
        _own.session = Session()
    return _own.session
