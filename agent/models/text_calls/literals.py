"""Reads the values in a call: JSON, Python literals and Gemma's notation. Nothing is evaluated."""

import ast
import json
import re
import warnings
from typing import Any

_JSON_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_PYTHON_STRINGS = r"'''.*?'''|" + r'""".*?"""|' + r"'[^'\\]*(?:\\.[^'\\]*)*'"
_GEMMA_STRING = r'<\|"\|>(.*?)<\|"\|>|<escape>(.*?)<escape>'
# A whole string in any of the notations, a quote that opens a string which never ends, or a bracket.
_STRING_OR_BRACKET = (
    rf"""(?s){_GEMMA_STRING}|{_PYTHON_STRINGS}|{_JSON_STRING}|(?P<unclosed><escape>|["'])|[][(){{}}]"""
)
_JSON_WORDS = {"true": True, "false": False, "null": None}
# The slips that are mended outside of strings: Python's words, and a comma before a closing bracket.
_JSON_SPELLINGS = {"True": "true", "False": "false", "None": "null", ",": ""}
# Strings are matched too, so that what is inside them is left alone.
_STRING_OR_SLIP = rf'(?s)(?P<string>{_JSON_STRING}|".*)|\b(?:True|False|None)\b|,(?=\s*[\]}}])'
# A string, or a key that has no quotes. Only Gemma's strings and such keys are captured.
_GEMMA_STRING_OR_KEY = rf"(?s){_GEMMA_STRING}|{_JSON_STRING}|(?<![\w-])([\w-]+)(?=\s*:)"


class UnreadableCallError(ValueError):
    """A call is malformed. The message says how, for the model, and quotes none of its markup."""


def bracket_end(text: str, start: int) -> int:
    """The position after the bracket that closes the one at `start`."""
    depth = 0
    for token in re.compile(_STRING_OR_BRACKET).finditer(text, start):
        if token["unclosed"]:
            raise UnreadableCallError("a string is not closed")
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
        if depth == 0:
            return token.end()
    raise UnreadableCallError("a bracket is not closed")


def parse_value(source: str) -> Any:
    """Parse JSON, allowing raw line breaks, trailing commas and Python's literals."""
    starts_with_single_quote = re.match(r"[\s\[{]*'", source)
    if starts_with_single_quote:
        return _literal_value(_parse_python_expression(source))

    def as_json(match: re.Match[str]) -> str:
        return match["string"] or _JSON_SPELLINGS[match[0]]

    try:
        return json.loads(re.sub(_STRING_OR_SLIP, as_json, source), strict=False)
    except (ValueError, RecursionError) as error:
        raise UnreadableCallError(f"its JSON is not valid ({error})") from error


def parse_gemma_object(source: str) -> Any:
    """Parse an object in Gemma's notation, such as `{path:<|"|>a.py<|"|>,limit:5}`."""

    def as_json(match: re.Match[str]) -> str:
        if match.lastindex is None:
            return match[0]
        return json.dumps(match[match.lastindex])

    return parse_value(re.sub(_GEMMA_STRING_OR_KEY, as_json, source))


def parse_python_calls(source: str) -> list[tuple[str, dict[str, Any]]]:
    """The names and arguments in `read_file(path="a.py")`, or in a list of such calls."""
    tree = _parse_python_expression(source)
    nodes = tree.elts if isinstance(tree, ast.List) else [tree]

    calls = []
    for node in nodes:
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name | ast.Attribute):
            raise UnreadableCallError("it is not a call of a tool")
        arguments = {keyword.arg: _literal_value(keyword.value) for keyword in node.keywords if keyword.arg}
        if node.args or len(arguments) != len(node.keywords):
            raise UnreadableCallError("each argument must be named, and only once")
        calls.append((ast.unparse(node.func), arguments))
    return calls


def dump_arguments(arguments: Any) -> str:
    """The arguments as JSON. Half a surrogate pair stays an escape, since it cannot be stored as text."""
    return json.dumps(arguments, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _parse_python_expression(source: str) -> ast.expr:
    try:
        # Python warns about unknown escapes, such as the \d of a regular expression.
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UnreadableCallError("its arguments are not valid") from error


def _literal_value(node: ast.expr | None) -> Any:
    """The value of a Python literal, in which JSON's true, false and null are allowed too."""
    match node:
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.Name(id=word) if word in _JSON_WORDS:
            return _JSON_WORDS[word]
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return {str(_literal_value(key)): _literal_value(value) for key, value in pairs}
    raise UnreadableCallError("an argument is an expression, and not a plain value")
