"""What a list picks up when it is copied from a terminal or a chat."""

import re

from click import unstyle

_NOT_THE_LIST = re.compile(
    r"""
      ```.*
    | (\(\S+\)\ )? \[? [\w.-]+@[\w.-]+ [^,;\t|]*? [$#%>❯] (\ .*)?     # ada@gpu1:~$ and [root@gpu1 ~]#
    | (\(\S+\)\ )? (PS\ )? [A-Z]:\\ [^,;\t|]*? > .*                   # PowerShell and cmd
    | ([^,;\t|]*[\ "'/])? nvidia-smi(\.exe)? (\ +-.*|["']?)           # the command, after any prompt
    | ([^\s,;|]*[$#%>]|[❯➜]) (\ +[a-z~][^,;\t|]*)?                    # any other prompt and its command
    | Last\ login:.* | Connection\ to\ \S+\ closed\. | logout | exit  # ssh
    """,
    re.VERBOSE,
)
_LONGEST_LINE = 300


def without_terminal_lines(text: str) -> list[str]:
    """The lines with no colours. Prompts, commands and fences are blanked, so line numbers hold."""
    lines = unstyle(text).splitlines()
    return ["" if _NOT_THE_LIST.fullmatch(line.strip()[:_LONGEST_LINE]) else line for line in lines]
