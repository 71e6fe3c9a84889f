# yaml-language-server: $schema=fleetmend.schema.json
# Every key is explained in docs/configuration.md.
accounts:
  - regions: [us-east-1]
  - role: arn:aws:iam::111122223333:role/fleetmend-read
    regions: [us-east-1, eu-west-1]

grace: 10m
limits: {count: 5, share: 20%, window: 1h}
fixes:
  consul-zombies: {mode: apply}
  nomad-servers: {mode: plan, limits: {count: 2}}
  host-roll: {window: "Sat,Sun 02:00-06:00 Europe/Berlin"}

consul:
  - name: prod
    address: https://consul.internal:8501
    token: secret:consul/fleetmend
    ca_cert: ssm:/fleetmend/consul-ca
    server_name: server.dc1.consul
    min_voters: 3
    zombies:
      agent_networks: [10.2.0.0/16]
      agent_server_name: client.dc1.consul
    kubernetes:
      - {eks: prod, pod_networks: [100.64.0.0/16]}

nomad:
  - name: prod
    address: https://nomad.internal:4646
    token: secret:nomad/fleetmend
    management_token: secret:nomad-management/fleetmend
    ca_cert: ssm:/fleetmend/nomad-ca
    client_cert: secret:nomad/fleetmend-tls#certificate
    client_key: secret:nomad/fleetmend-tls#key
    server_name: server.global.nomad
    min_voters: 3

roll: {surge: 10}
join: {timeout: 15m}

etcd:
  - name: prod
    puppet: /etc/puppetlabs/puppet/ssl
    members: report  # `remove` frees a terminated host's seat. Not if its disk goes to the replacement.

vault:
  - name: prod
    address: https://vault.internal:8200
    aws_role: fleetmend  # Or `token: secret:vault/fleetmend`.
    ca_cert: ssm:/fleetmend/vault-ca
    server_name: vault.internal
    min_voters: 3

salt:
  - name: prod
