"""The pages under docs/walkthroughs/, run as they are printed. `page.py` says how."""
