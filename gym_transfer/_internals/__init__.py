"""Every use of a dependency's private attributes, in one small module for each dependency.

An upgrade may rename any of them. ``tests/test_internals.py`` then fails, and names the attribute.
"""
