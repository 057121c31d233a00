"""Running statements, on any of the databases in `backends`."""
