"""A filter for native code's log. JAX ends a process that has lost a peer with pages of stack traces.

It runs as a process of its own, since the one that it speaks for is aborted without warning.
"""

import re
import sys

LOST = "another process of this fit was lost; start them all again to resume"


def main() -> None:
    lost = False
    for line in sys.stdin:
        lost = lost or bool(re.search(r"(coordination_service\w*\.cc|client\.(h|cc)):\d+\]", line))
        if not lost:
            sys.stderr.write(line)
    if lost:
        print(f"error: {LOST}", file=sys.stderr)


if __name__ == "__main__":
    main()
