"""Generates realistic single bugs as edits to Python source."""

import ast
import re
import warnings
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate, pairwise

_Mutation = tuple[int, int, str]
"""(start, end, replacement). Offsets are in UTF-8 bytes, as in `ast`."""

_OPERATORS = {
    **{"<": ["<=", ">"], "<=": ["<", ">="], ">": [">=", "<"], ">=": [">", "<="]},
    **{"==": ["!="], "!=": ["=="], "and": ["or"], "or": ["and"]},
    **{"is": ["is not"], "is not": ["is"], "in": ["not in"], "not in": ["in"]},
    **{"+": ["-"], "-": ["+"], "*": ["+"], "/": ["*"], "//": ["/"], "%": ["//"]},
    **{"+=": ["-=", "="], "-=": ["+="], "*=": ["+="], "/=": ["*="]},
}
_PAIRS = "min/max any/all lower/upper startswith/endswith lstrip/rstrip floor/ceil ljust/rjust"
_PAIRS += " removeprefix/removesuffix partition/rpartition find/rfind union/intersection"
_OPPOSITES = {a: b for pair in _PAIRS.split() for a, b in (pair.split("/"), pair.split("/")[::-1])}
_NO_SWAP = re.compile(r"min|max|gcd|lcm|hypot|isclose|is(instance|subclass)|\w+attr|super|cast")
_MESSAGE = re.compile(
    r"(?i:(.*[._])?log(ger|ging)?(\(.*\))?\.\w+)|(warnings\.)?warn|.*(Error|Exception|Warning)"
)
_NEVER_RUN = re.compile(r"\bTYPE_CHECKING\b|\b__main__\b")
_NOT_LOGIC = ("annotation", "returns", "decorator_list", "type_params")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SEQUENCES = (ast.JoinedStr, ast.List, ast.Tuple, ast.ListComp)


def mutations(source: str, lines: Collection[int] | None = None) -> Iterator[tuple[str, str]]:
    """Yield (old, new) pairs: whole lines that occur once in `source`, and the same with a bug.

    Bugs in functions come first. `lines` limits them to those line numbers, counted from 1.
    """
    source = source.removeprefix("\ufeff")
    if (tree := _compiled(source)) is None:
        return
    text = _SourceText(source.encode())
    found: defaultdict[tuple[bool, ast.AST], list[_Mutation]] = defaultdict(list)
    for node, scope in _mutable_nodes(tree):
        for is_fallback, edits in (
            (False, _operator_mutations(node, text)),
            (True, _fallback_mutations(node, text)),
        ):
            found[is_fallback, scope] += [
                e for e in edits if lines is None or text.line(e[0]) in lines
            ]
    ranked = sorted(
        (is_fallback, scope is tree, edit)
        for (is_fallback, scope), edits in found.items()
        if not (is_fallback and found[False, scope])
        for edit in set(edits)
    )
    for _, _, (start, end, new) in ranked:
        before, after = text.data[:start].decode(), text.data[end:].decode()
        if _compiled(before + new + after):
            yield text.widened(start, end, new)


class _SourceText:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.starts = [0, *accumulate(map(len, data.splitlines(keepends=True)))]

    def line(self, offset: int) -> int:
        return bisect_right(self.starts, offset)

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        end = self.starts[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
        return self.starts[node.lineno - 1] + node.col_offset, end

    def of(self, node: ast.expr | ast.stmt) -> str:
        return self.data[slice(*self.span(node))].decode()

    def widened(self, start: int, end: int, new: str) -> tuple[str, str]:
        """Return the edit as (old, new) whole lines, with enough context for `old` to be unique."""
        first, last = self.line(start) - 1, self.line(end - 1)
        # The edit tool treats CRLF as LF, so line endings cannot make a match unique.
        plain = self.data.replace(b"\r\n", b"\n")
        while True:
            head, tail = self.data[self.starts[first] : start], self.data[end : self.starts[last]]
            old, changed = head + self.data[start:end] + tail, head + new.encode() + tail
            sought = old.replace(b"\r\n", b"\n")
            whole = old == self.data
            if whole or (changed.strip() and plain.find(sought) == plain.rfind(sought)):
                return old.decode(), changed.decode()
            first, last = max(first - 1, 0), min(last + 1, len(self.starts) - 1)


def _compiled(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "<source>", "exec", dont_inherit=True)
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _mutable_nodes(tree: ast.Module) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Yield each node that may be mutated, with its enclosing function or module."""
    stack: list[tuple[ast.AST, ast.AST]] = [(tree, tree)]
    while stack:
        node, scope = stack.pop()
        match node:
            # Before Python 3.12, positions inside an f-string are not to be trusted.
            case ast.JoinedStr() | ast.Raise() | ast.Assert():
                continue
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) if name[-2:] == "__":
                continue
            case ast.Call(f) | ast.Expr(ast.Call(f)) if _MESSAGE.fullmatch(_dotted(f)):
                continue
            case ast.If(test) if _NEVER_RUN.search(" ".join(_words(test))):
                children: list[object] = [*node.orelse]
            case ast.While():
                children = [*_non_controlling_statements(node), *node.orelse]
            case _:
                yield node, scope
                fields = [value for key, value in ast.iter_fields(node) if key not in _NOT_LOGIC]
                children = [c for v in fields for c in (v if isinstance(v, list) else [v])]
        inner = node if isinstance(node, _FUNCTIONS) else scope
        stack += [(child, inner) for child in children if isinstance(child, ast.AST)]


def _dotted(node: ast.expr) -> str:
    match node:
        case ast.Attribute(ast.Name(owner) | ast.Attribute(attr=owner), name):
            return f"{owner}.{name}"
        case ast.Attribute(attr=name) | ast.Name(name):
            return name
    return ""


def _words(tree: ast.AST) -> set[str]:
    """The names and strings in some code."""
    values = (getattr(node, key, 0) for node in ast.walk(tree) for key in ("id", "attr", "value"))
    return {value for value in values if isinstance(value, str)} - {"self"}


def _non_controlling_statements(loop: ast.While) -> list[ast.stmt]:
    """Return the statements of a loop that cannot affect when it ends."""

    def controls_loop(node: ast.AST) -> bool:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            return "self." in _dotted(node.func) or bool(_words(node.func) & watched)
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            return bool(_words(node) & watched)
        return isinstance(node, ast.Break | ast.Continue | ast.Return | ast.Raise)

    watched, rest = _words(loop.test), loop.body
    while controlling := [s for s in rest if any(map(controls_loop, ast.walk(s)))]:
        watched = watched.union(*map(_words, controlling))
        rest = [statement for statement in rest if statement not in controlling]
    return rest


def _operator_mutations(node: ast.AST, text: _SourceText) -> Iterator[_Mutation]:
    match node:
        case ast.Compare(left, _, others):
            yield from _operators([left, *others], text)
        case ast.BoolOp(_, values):
            yield from _operators(values, text)
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            if not (_is_sequence(left) or _is_sequence(right)):
                yield from _operators([left, right], text)
        case ast.UnaryOp(ast.Not()):
            start, operand = text.span(node)[0], text.of(node)[3:].lstrip(" ")
            yield start, text.span(node)[1] - len(operand.encode()), ""
        case ast.Constant(bool(value)):
            yield *text.span(node), str(not value)
        case ast.Constant(int(value)) if text.of(node).isdigit():
            yield *text.span(node), str(value + 1)
        case ast.Call(function, arguments):
            name, end = _dotted(function).rpartition(".")[2], text.span(function)[1]
            if name in _OPPOSITES and text.of(function).endswith(name):
                yield end - len(name), end, _OPPOSITES[name]
            if len(arguments) == 2 and not _NO_SWAP.fullmatch(name):
                one, other = map(text.of, arguments)
                if one != other and all(map(_dotted, arguments)) and "self" not in (one, other):
                    (start, gap), (resume, end) = map(text.span, arguments)
                    yield start, end, other + text.data[gap:resume].decode() + one


def _is_sequence(node: ast.expr) -> bool:
    """Return whether the node is text or a list, where another operator would only crash."""
    while isinstance(node, ast.BinOp):
        if _is_sequence(node.right):
            return True
        node = node.left
    textual = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
    return textual or isinstance(node, _SEQUENCES)


def _operators(operands: list[ast.expr], text: _SourceText) -> Iterator[_Mutation]:
    for left, right in pairwise(operands):
        start, end = text.span(left)[1], text.span(right)[0]
        gap = re.sub(rb"#[^\r\n]*", lambda comment: b" " * len(comment[0]), text.data[start:end])
        if found := re.search(rb"is[\s\\]+not|not[\s\\]+in|[^\s()\\]+", gap):
            for new in _OPERATORS.get(found[0].decode(), []):
                yield start + found.start(), start + found.end(), new


def _fallback_mutations(node: ast.AST, text: _SourceText) -> Iterator[_Mutation]:
    for part in ast.iter_child_nodes(node) if isinstance(node, ast.Return | ast.Compare) else ():
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            letters = r"""(["'][^\\#\r\n]*?[a-zA-Z])([a-z])(?!\2)([a-z])"""
            if found := re.match(letters, text.of(part)):
                typo = found[1] + found[3] + found[2] + text.of(part)[found.end() :]
                yield *text.span(part), typo
    match node:
        case ast.Return(ast.Call()):
            yield *text.span(node), text.of(node).removeprefix("return").lstrip()
        case ast.Return(ast.expr() as value) if text.of(value) != "None":
            yield *text.span(node), "return None"
        case ast.Expr(ast.Call() | ast.Await()):
            start, end = text.starts[node.lineno - 1], text.starts[node.end_lineno or 0]
            if text.data[start:end].decode().strip() == text.of(node):
                yield start, end, ""
