"""The Lambda side: event parsing and the runtime."""
