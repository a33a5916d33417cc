"""Each case has a process of its own."""

import io
import multiprocessing
import resource
import sys

BYTES = 12 << 30  # for each case


def one_line(error):
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def in_child(function, *arguments, seconds=90):
    """A case may take any time or memory, or crash, and the sweep goes on."""

    def limited():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
        sys.stdout = sys.stderr = io.StringIO()  # the libraries have much to say
        function(*arguments)

    child = multiprocessing.get_context("fork").Process(target=limited)
    child.start()
    child.join()
    return child.exitcode
