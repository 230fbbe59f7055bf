"""One module per command. Heavy imports are deferred until it runs, so that --help is fast."""
