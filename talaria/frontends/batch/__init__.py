"""`talaria batch`: the front end that runs a file of tasks unattended, on this machine or a Ray cluster."""
