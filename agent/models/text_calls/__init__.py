"""Finds the tool calls and the thinking that a model has written in its text, where its server has not.

`MarkupFilter` is the entry point. It streams the text through a `Splitter`, which looks for the tags in
markers.py, asks call_detection.py whether a tag opens a real call, and has call_reader.py parse the call.
"""
