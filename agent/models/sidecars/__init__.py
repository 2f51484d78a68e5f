"""Programs that Talaria runs beside itself to serve a model: LiteLLM, and llama-server for local files."""
