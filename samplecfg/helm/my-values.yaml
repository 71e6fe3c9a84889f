# Values for one Consul, in which this cluster's pods register. fleetmend/values.yaml explains each key.
image: your-registry/fleetmend:your-tag
consulToken: {secret: consul}
config:
  accounts: []  # Your word that no host is on EC2. If any is, delete this line: EC2 may know that it is alive.
  consul:
    - name: prod
      address: http://consul-server.consul:8500
      token: file:/secrets/consul-token/token
      zombies: {agent_networks: [10.244.0.0/16]}
      kubernetes:
        - {in_cluster: true, pod_networks: [10.244.0.0/16]}
