"""The fix for Salt."""
