"""The built-in correspondence methods. They are plugins like any other."""
