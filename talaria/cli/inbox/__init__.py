"""`talaria inbox`."""
