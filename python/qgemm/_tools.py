"""The commands that a wheel puts on the PATH. Each hands over to the program of its name."""

import os
import signal
import sys
from pathlib import Path

from qgemm.errors import Error
from qgemm.runtime.library import library_path


def main() -> None:
    name = Path(sys.argv[0]).name
    try:
        program = library_path().parents[1] / "bin" / name
        # Python ignores these, and the program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execv(program, [name, *sys.argv[1:]])
    except (Error, OSError) as error:
        sys.exit(f"{name}: error: {error}")
