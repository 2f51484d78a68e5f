"""`talaria gateway`: the front end that lets users talk to Talaria through chat apps."""
