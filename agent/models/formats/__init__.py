"""The wire formats. Each has a model that writes its requests, and a builder that reads its replies."""
