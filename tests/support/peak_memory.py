"""Runs a command and writes its peak resident bytes to a file: peak_memory.py REPORT COMMAND...

A child's peak starts at its parent's size, so the parent must be this small process and not pytest.
"""

import os
import sys

if __name__ == "__main__":
    child = os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ)
    _, status, usage = os.wait4(child, 0)
    with open(sys.argv[1], "w") as report:
        report.write(str(usage.ru_maxrss * 1024))
    sys.exit(os.waitstatus_to_exitcode(status))
