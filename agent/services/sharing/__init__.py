"""Shares one session among several front ends, which come and go while its turns run on."""
