"""The agent loop and its steps: building the prompt, calling the model, running tools and compacting."""
