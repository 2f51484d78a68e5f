"""The pages that `talaria serve` shows a browser."""
