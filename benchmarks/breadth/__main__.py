"""Every public method and command. `--rows` picks those whose label holds one of the words."""

import os

from benchmarks.breadth.features import TABLES
from benchmarks.breadth.runner import HEADER, rows
from benchmarks.timing import parser, print_table

if __name__ == "__main__":
    options = parser(__doc__, TABLES, sizes=["small", "large"])
    options.add_argument("--rows", nargs="+", default=[""])
    chosen = options.parse_args()
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    for table in chosen.sections:
        print_table(table, HEADER, rows(table, chosen.rows, chosen.sizes))
