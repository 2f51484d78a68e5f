import json

DEFAULTS = {
    "debug": False,
    "log_level": "info",
    "db": {"host": "localhost", "port": 5432},
}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def load(path, environ):
    with open(path) as file:
        return _layered(DEFAULTS, json.load(file), environ, "APP_")


def _layered(defaults, given, environ, prefix):
    config = {**defaults, **given}
    for key, default in defaults.items():
        name = prefix + key.upper()
        if isinstance(default, dict):
            config[key] = _layered(default, given.get(key, {}), environ, name + "__")
        elif name in environ:
            text = environ[name]
            try:
                config[key] = (
                    _BOOLEANS[text.lower()]
                    if isinstance(default, bool)
                    else type(default)(text)
                )
            except (KeyError, ValueError):
                raise ValueError(f"{name} cannot be {text!r}") from None
    return config
