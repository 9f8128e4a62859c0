"""Where bytes come from: the fetcher protocol and its implementations."""
