"""`talaria stats`."""
