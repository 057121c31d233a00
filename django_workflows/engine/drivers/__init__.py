"""Running workflow code. A driver lets it run until all of it is blocked, and then asks the
scheduler what happens next."""
