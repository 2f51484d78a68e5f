"""`talaria chat`: a full-screen ACP client for the terminal."""
