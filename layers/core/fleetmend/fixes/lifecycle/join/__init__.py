"""host-join: holds a new host until it has joined the clusters that the rest of its group is in."""
