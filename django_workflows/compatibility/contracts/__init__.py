"""Contracts: what a version of a workflow promises, kept as files beside the code."""
