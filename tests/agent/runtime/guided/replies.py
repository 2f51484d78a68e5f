"""Guided replies for the scripted server, and ways to read the schema that it was sent."""

import json

from jsonschema import Draft202012Validator

from tests.rig.wire_formats import Says


def step(name, thought="Next.", **arguments):
    return Says(json.dumps({"thought": thought, "name": name, "arguments": arguments}))


def answer(text, thought="Finished."):
    return step("final_answer", thought, text=text)


def allows(request, name, **arguments):
    reply = {"thought": "Next.", "name": name, "arguments": arguments}
    return Draft202012Validator(request["format"]).is_valid(reply)


def names_in(request):
    return {each["properties"]["name"]["enum"][0] for each in request["format"]["anyOf"]}


def is_guided(request):
    return "tools" not in request and ("format" in request or "response_format" in request)
