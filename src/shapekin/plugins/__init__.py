"""The method protocol, the hooks and the registry."""
