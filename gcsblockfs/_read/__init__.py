"""From a name to the checked bytes of one version."""
