"""Every use of another library's private or undocumented API, one module for each library.

A new release may change any of them without notice, so each function here has a test.
"""
