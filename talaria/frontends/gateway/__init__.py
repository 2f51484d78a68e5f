"""`talaria gateway`: chat apps as a front door."""
