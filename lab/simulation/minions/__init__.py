"""Salt masters and their minions, with salt-wake at work."""
