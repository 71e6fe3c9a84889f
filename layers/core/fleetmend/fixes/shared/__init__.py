"""What the fixes of several systems have in common."""
