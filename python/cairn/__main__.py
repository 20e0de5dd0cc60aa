"""The `cairn` command, which replaces itself with the native program."""

import os
import signal
import sys

from cairn.errors import CairnError
from cairn.program import find_program


def main() -> None:
    try:
        program, environment = find_program()
    except CairnError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(program, ["cairn", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
