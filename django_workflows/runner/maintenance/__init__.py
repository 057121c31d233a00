"""Work that every runner does from time to time, beside running workflows. None is a leader."""
