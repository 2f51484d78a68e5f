import json

with open("settings.json") as file:
    assert json.load(file) == {
        "host": "localhost",
        "port": 9090,
        "debug": False,
        "workers": 2,
    }
print("all checks passed")
