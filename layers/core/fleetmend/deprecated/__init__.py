"""Superseded names of earlier releases, as adapters over today's code. `moved` serves them under their old paths."""
