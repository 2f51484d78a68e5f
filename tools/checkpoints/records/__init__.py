"""The files on disk that describe a running command, so that its changes can be found after a crash."""
