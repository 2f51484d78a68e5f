from tests.tools.web.sites import looked_up, serve, site, visitor

__all__ = ["looked_up", "serve", "site", "visitor"]
