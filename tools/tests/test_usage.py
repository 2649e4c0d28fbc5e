"""A server's usage includes the processes that run its models."""

import subprocess
import sys

from tools.harness.processes import running
from tools.harness.usage import Usage

# After a line of input, a grandchild in a session of its own takes memory and CPU time. Another line ends it.
SERVER = """
import os, time
input()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        held = b"x" * (64 << 20)
        while time.process_time() < 0.3: pass
        print(flush=True)
        input()
    else:
        os.wait()
    os._exit(0)
os.wait()
print(flush=True)
input()
"""


def test_it_counts_descendants_that_start_later_and_the_time_of_those_that_end():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with running(sys.executable, "-c", SERVER, **pipes) as server:
        usage = Usage(server.pid)
        assert usage.proportional_bytes() < 32 << 20
        for least, most in [(64 << 20, 96 << 20), (0, 32 << 20)]:
            server.stdin.write(b"\n")
            server.stdout.readline()
            assert least < usage.proportional_bytes() < most
            assert usage.cpu_seconds() > 0.25
