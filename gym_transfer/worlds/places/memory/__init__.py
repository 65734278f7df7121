"""Telling apart states that look alike, by the steps that led to them."""
