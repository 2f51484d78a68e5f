"""Speech to text, text to speech, and generated images."""
