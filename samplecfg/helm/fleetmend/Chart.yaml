apiVersion: v2
name: fleetmend
description: Runs `fleetmend serve`, which repairs what routine events leave broken in Consul, Nomad, etcd, Vault and Salt
version: 0.1.0
