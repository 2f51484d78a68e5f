"""Lets `python -m talaria` run the `talaria` command."""

from talaria.launch import main

main()
