"""Ties a process's life to its parent's."""

import os
import threading


def exit_with_parent() -> None:
    """Standard input closes however the parent ends, by `kill -9` too, so no orphan is left."""

    def wait_and_exit() -> None:
        while os.read(0, 4096):
            pass
        os._exit(0)

    threading.Thread(target=wait_and_exit, name="watchdog", daemon=True).start()
