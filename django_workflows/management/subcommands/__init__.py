"""The subcommands of `manage.py workflows`. Each gives a `Report`, to print as text or as JSON."""
