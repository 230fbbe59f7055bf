"""The stages of `build`, `fit` and `benchmark`. docs/architecture.md lists them in their order."""
