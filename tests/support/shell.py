"""What a real shell makes of the commands that kvdash prints."""

import subprocess

_WORD_END, _LINE_END = "\x1f", "\x1e"


def as_a_shell_reads(lines, variables=None, program="vllm"):
    """For each line, the words that the program would get."""
    stub = f"{program}() {{ printf '%s{_WORD_END}' \"$@\"; printf '{_LINE_END}'; }}"
    script = "\n".join([stub, *lines])
    done = subprocess.run(["/bin/sh"], input=script, env=variables or {}, capture_output=True, text=True)
    assert not done.stderr, done.stderr
    return [line.split(_WORD_END)[:-1] for line in done.stdout.split(_LINE_END)[:-1]]
