"""Repairs what routine infrastructure events leave broken."""
