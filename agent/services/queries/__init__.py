"""Look-ups and checks that both the command line and the dashboard show."""
