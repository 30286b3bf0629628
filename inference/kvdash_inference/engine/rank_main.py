"""A rank's process. Its argument is the descriptor of its connection to the front end."""

import sys
from multiprocessing.connection import Connection

from kvdash_inference.engine.watchdog import exit_with_parent

if __name__ == "__main__":
    # Before torch is imported, so that a rank is not orphaned during those seconds either.
    exit_with_parent()
    from kvdash_inference.engine.rank_server import serve

    serve(Connection(int(sys.argv[1])))
