from threading import Event

wakeup = Event()
"""Set it to have this process's host reconciled now, rather than with its next report."""
