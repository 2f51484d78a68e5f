"""Secrets that are put together here, so that no scanner takes them for real."""

import re

RANDOM = "Zq7Lm2Xw9R" + "t4Bv8Nc3Hd"
TOKEN = "sk_" + "live_" + "Pk4Wn8Ys2Fj6" + "Ub3Ge7Ma5Tx9"
PASSWORD = "wh1stl" + "3r99"
LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" + "BKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
SETTINGS = f'DEBUG = True\nSTRIPE = "{TOKEN}"\nDB_PASSWORD = "swordfish"\n'


def masks_in(text):
    return re.findall(r"\[masked-[0-9a-f]{8}\]", text)


def leaked(model, *secrets):
    """Those of `secrets` that any request has held."""
    return [secret for secret in secrets if any(secret.encode() in body for body in model.bodies)]
