import json

DEFAULTS = {
    "debug": False,
    "log_level": "info",
    "db": {"host": "localhost", "port": 5432},
}


def load(path, environ):
    config = dict(DEFAULTS)
    with open(path) as file:
        config.update(json.load(file))
    for name, value in environ.items():
        if name.startswith("APP_"):
            config[name[4:].lower()] = value
    return config
