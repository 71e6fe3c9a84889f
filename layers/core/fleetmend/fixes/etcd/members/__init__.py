"""etcd-members. Its rules are in `shared/peers`."""
