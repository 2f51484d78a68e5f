"""The interfaces that plugins implement. `talaria.plugins` exports them, so their names are public."""
