"""Ties a process's life to its parent's."""

import os
import threading


def exit_with_parent() -> None:
    """Standard input closes however the parent ends, `kill -9` included, so this process is never orphaned."""

    def wait_and_exit() -> None:
        while os.read(0, 4096):
            pass
        os._exit(0)

    threading.Thread(target=wait_and_exit, name="lifeline", daemon=True).start()
