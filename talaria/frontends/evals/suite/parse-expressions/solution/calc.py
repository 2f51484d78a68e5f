import re


def evaluate(text):
    """The value of an arithmetic expression.

    It has numbers such as 12 and 1.5, parentheses, spaces, and these operators, loosest first:
    + and -; * and /; unary minus; ^ (power). Only ^ groups from the right, and its exponent may be
    negated: -2^2 is -4, and 2^-1 is 0.5. Anything else, and division by zero, raises ValueError.
    """
    tokens = ["", *reversed(re.findall(r"[0-9]+(?:\.[0-9]+)?|\S", text))]
    try:
        value = _sum(tokens)
    except ZeroDivisionError:
        raise ValueError("division by zero") from None
    if tokens != [""]:
        raise ValueError(f"unexpected {tokens[-1]}")
    return value


def _sum(tokens):
    value = _product(tokens)
    while tokens[-1] in ("+", "-"):
        value = (
            value + _product(tokens)
            if tokens.pop() == "+"
            else value - _product(tokens)
        )
    return value


def _product(tokens):
    value = _power(tokens)
    while tokens[-1] in ("*", "/"):
        value = (
            value * _power(tokens) if tokens.pop() == "*" else value / _power(tokens)
        )
    return value


def _power(tokens):
    token = tokens.pop()
    if token == "-":
        return -_power(tokens)
    value = _sum(tokens) if token == "(" else float(token)
    if token == "(" and tokens.pop() != ")":
        raise ValueError("a parenthesis is not closed")
    if tokens[-1] == "^":
        tokens.pop()
        return value ** _power(tokens)
    return value
