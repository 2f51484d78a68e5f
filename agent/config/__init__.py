"""Settings, credentials, the folders that Talaria uses, and the definitions of providers and roles."""
