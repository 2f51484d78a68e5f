"""Notes that tell the model which files have changed since it read them."""
