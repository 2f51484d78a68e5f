"""Chooses the tools that a model is offered, and repairs, approves and runs its calls."""
