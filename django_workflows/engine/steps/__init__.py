"""The kinds of step. Each is a subclass of `base.Step`, and a method in `api`."""
