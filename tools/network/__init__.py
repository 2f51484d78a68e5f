"""How Talaria reaches other machines: the HTTP client, proxies and trusted certificates."""
