import json

with open("settings.json") as file:
    settings = json.load(file)

print("Would listen on", settings["host"], settings["port"])
