"""What evals and batches share: running prompts in new sessions, with nobody to ask."""
