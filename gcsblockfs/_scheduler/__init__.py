"""When each request runs, and what the link can carry."""
