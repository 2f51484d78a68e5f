"""Speech to text and text to speech, on this machine or through a provider."""
