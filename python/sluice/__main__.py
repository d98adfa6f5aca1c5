"""The wheel's `sluice` command: turns this process into the bundled program."""

import os
import signal
import sys

from sluice._library import NATIVE


def main() -> None:
    program = str(NATIVE / "bin" / "sluice")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
