"""Splits a command line for a program on the host."""

import os
import shlex


def split_words(line: str) -> list[str]:
    """Split as a POSIX shell does. Where a backslash separates folders, it escapes nothing."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.sep == "\\":
        lexer.escape = ""
    return list(lexer)
