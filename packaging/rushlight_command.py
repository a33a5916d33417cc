"""The `rushlight` command of a wheel, which lies in the package, beside its plug-ins."""

import os
import signal
import sys


def main() -> None:
    os.environ.setdefault("RUSHLIGHT_PYTHON", sys.executable)
    command = [os.path.join(os.path.dirname(__file__), "rushlight", "rushlight"), *sys.argv[1:]]
    if sys.platform == "win32":
        import subprocess

        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command gets it too
        sys.exit(subprocess.call([f"{command[0]}.exe", *command[1:]]))
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execv(command[0], command)
