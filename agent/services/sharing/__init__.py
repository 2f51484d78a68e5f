"""One session with several front doors at once, which come and go while its turns run on."""
