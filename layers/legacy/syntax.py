"""Parsing Python 2 source. Every rewrite keeps its line, so that tracebacks point into the user's file."""

import ast
import io
import re
import tokenize
from collections.abc import Collection, Iterator
from tokenize import TokenInfo

Edit = tuple[tuple[int, int], tuple[int, int], str]  # start, end, new text

_ONLY_IN_PYTHON_3 = (ast.JoinedStr, ast.AnnAssign, ast.Nonlocal, ast.NamedExpr, ast.YieldFrom, ast.Match, ast.MatMult)
_ONLY_IN_PYTHON_3_FIELDS = ("annotation", "returns", "kwonlyargs", "posonlyargs", "cause")


def parse(source: str, filename: str) -> ast.Module:
    """Parse as Python 3 or, failing that, with Python 2's statements converted."""
    try:
        tree = ast.parse(source, filename)
    except SyntaxError as error:
        try:
            converted = _to_python_3(source)
        except (tokenize.TokenError, SyntaxError):
            raise error from None
        return ast.parse(converted, filename)
    if re.search(r"\bprint\s*>>", source):  # Python 3 has read it as a shift
        return ast.parse(_to_python_3(source), filename)
    return tree


def is_python_3(tree: ast.Module) -> bool:
    """Whether Python 2 could not have run this file, which must then keep Python 3's meanings."""
    imported = {name for _, name in _imports(tree)}
    return any(_is_python_3(node, imported) for node in ast.walk(tree))


def _is_python_3(node: ast.AST, imported: set[str]) -> bool:
    match node:
        case ast.Call(ast.Name("open"), keywords=keywords):
            return "open" not in imported and any(keyword.arg in ("encoding", "newline") for keyword in keywords)
        case ast.Call(ast.Name("print"), keywords=[_, *_]):
            return "print_function" not in imported
        case ast.Call(ast.Name("super"), args=[]) | ast.Starred(ctx=ast.Store()):
            return True
    return isinstance(node, _ONLY_IN_PYTHON_3) or any(getattr(node, field, None) for field in _ONLY_IN_PYTHON_3_FIELDS)


def _imports(tree: ast.Module) -> set[tuple[str | None, str]]:
    """The (module, name) pairs of a file's top-level `from` imports."""
    return {(node.module, alias.name) for node in tree.body if isinstance(node, ast.ImportFrom) for alias in node.names}


def redirect(tree: ast.Module, methods: Collection[str], *, division: bool) -> ast.Module:
    """Rewrite calls of these methods to go through `__method__`, and with `division` each `/` to `__divide__`."""
    division = division and ("__future__", "division") not in _imports(tree)
    return ast.fix_missing_locations(_Redirect(methods, division).visit(tree))  # type: ignore[no-any-return]


class _Redirect(ast.NodeTransformer):
    """The rewriter behind `redirect`."""

    def __init__(self, methods: Collection[str], division: bool) -> None:
        self.methods = methods
        self.division = division

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr in self.methods:
            node.func = _call("__method__", node.func.value, ast.Constant(node.func.attr), at=node.func)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if self.division and isinstance(node.op, ast.Div):
            return _call("__divide__", node.left, node.right, at=node)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        if self.division and isinstance(node.op, ast.Div):
            current = ast.parse(ast.unparse(node.target), mode="eval").body
            ast.increment_lineno(current, node.lineno - 1)
            quotient = _call("__divide__", current, node.value, ast.Constant(True), at=node)
            return ast.copy_location(ast.Assign([node.target], quotient), node)
        return node


def _call(name: str, *arguments: ast.expr, at: ast.AST) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), list(arguments), []), at)


def _to_python_3(source: str) -> str:
    """Rewrite Python 2's tabs, tokens and statements as Python 3."""
    source = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(8), source)
    lines = io.StringIO(source).readlines()
    tokens = list(tokenize.generate_tokens(io.StringIO(source).readline))
    edits = [
        *_token_edits(tokens),
        *(edit for statement in _statements(tokens) for edit in _statement_edits(statement)),
    ]
    for (row, start), (_, stop), text in sorted(edits, reverse=True):
        lines[row - 1] = lines[row - 1][:start] + text + lines[row - 1][stop:]
    return "".join(lines)


def _token_edits(tokens: list[TokenInfo]) -> Iterator[Edit]:
    """The edits for `a <> b`, `10L` and `ur"..."`."""
    for token, following in zip(tokens, [*tokens[1:], tokens[-1]], strict=True):
        touching = token.end == following.start
        if token.string == "<>":
            yield token.start, token.end, "!="
        elif touching and (token.string, following.string) == ("<", ">"):
            yield token.start, following.end, "!="
        elif touching and token.type == tokenize.NUMBER and following.string in ("L", "l"):
            yield following.start, following.end, ""
        elif touching and token.string == "ur" and following.type == tokenize.STRING:
            yield token.start, token.end, "r"


def _statements(tokens: list[TokenInfo]) -> Iterator[list[TokenInfo]]:
    """The tokens of each simple statement or head of a compound one, without what stands inside its brackets."""
    statement: list[TokenInfo] = []
    depth = 0
    for token in tokens:
        if token.type in (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT):
            continue
        if token.string in (")", "]", "}"):
            depth -= 1
        if depth == 0 and (token.type == tokenize.NEWLINE or token.string in (";", ":")):
            if statement:
                yield statement
            statement = []
        elif depth == 0:
            statement.append(token)
        if token.string in ("(", "[", "{"):
            depth += 1


def _statement_edits(statement: list[TokenInfo]) -> Iterator[Edit]:
    """The edits for `except E, e`, `raise E, message` and the `print` statement."""
    first, last = statement[0], statement[-1]
    commas = [token for token in statement if token.string == ","]
    if first.string == "except" and commas:
        yield commas[0].start, commas[0].end, " as "
    elif first.string == "raise" and len(commas) == 1:
        yield commas[0].start, commas[0].end, "("
        yield last.end, last.end, ")"
    elif first.string == "print" and [token.string for token in statement[1:]] != ["(", ")"]:
        to_file = len(statement) > 1 and statement[1].string == ">>"
        if to_file:
            yield statement[1].start, statement[1].end, ""
        yield first.start, first.end, "__print_to__(" if to_file else "__print__("
        yield last.end, last.end, " end=' ')" if last.string == "," else ")"
