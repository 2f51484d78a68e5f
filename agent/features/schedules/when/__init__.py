"""Reads when a schedule is to run, from cron or plain words, and works out its times. Start at parser.py."""
