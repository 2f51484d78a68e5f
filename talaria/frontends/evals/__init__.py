"""`talaria eval`: tries a model on a suite of coding tasks."""
