def evaluate(text):
    """The value of an arithmetic expression.

    It has numbers such as 12 and 1.5, parentheses, spaces, and these operators, loosest first:
    + and -; * and /; unary minus; ^ (power). Only ^ groups from the right, and its exponent may be
    negated: -2^2 is -4, and 2^-1 is 0.5. Anything else, and division by zero, raises ValueError.
    """
    raise NotImplementedError
