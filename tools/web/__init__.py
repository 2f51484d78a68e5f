"""The tools that fetch pages, search the web and drive a browser. tools.py is the place to start."""
