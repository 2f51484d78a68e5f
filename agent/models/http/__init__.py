"""HTTP to the server of a model: requests, streamed events, and what its errors mean."""
