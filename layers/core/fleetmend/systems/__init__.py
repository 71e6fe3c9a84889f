"""How to talk to each system."""
