"""Emulated AWS, and the template deployed on it."""
