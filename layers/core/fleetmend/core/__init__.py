"""The model, the engine and its guards. Nothing here talks to a network."""
