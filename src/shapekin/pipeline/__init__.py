"""The commands that write files, one module each. They combine the steps in `stages`."""
