import importlib
import json
from pathlib import Path


def handle(route, number):
    routes = json.loads(Path(__file__).with_name("routes.json").read_text())
    module, name = routes.get(route).split(":")
    return getattr(importlib.import_module(module), name)(number)
