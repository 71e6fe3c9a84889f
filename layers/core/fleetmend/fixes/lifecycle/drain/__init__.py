"""host-drain: takes a host out of every cluster that it is in, before it goes."""
