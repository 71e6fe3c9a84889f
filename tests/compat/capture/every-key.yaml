accounts:
  - role: arn:aws:iam::111122223333:role/fleetmend-read
    external_id: shared
    regions: [us-east-1, eu-west-1]
    vpcs: [vpc-0123456789abcdef0]
grace: 1h30m
limits: {count: 7, share: 35%, window: 2h}
retention: 30d
stack: prod
consul:
  - name: prod
    address: consul.internal
    token: secret:consul/fleetmend#token
    ca_cert: ssm:/fleetmend/ca
    client_cert: s3://files/fleetmend/cert
    client_key: env:KEY
    server_name: server.dc1.consul
    verify: false
    timeout: 20s
    namespace: "*"
    partition: east
    zombies:
      critical_for: 15 min
      services: {batch: {critical_for: 7200}, database: {critical_for: null}}
      ignore: legacy-*
      agent_networks: [10.2.0.0/16, "fd00::/64"]
      agent_scheme: http
      agent_port: 8400
      agent_server_name: client.dc1.consul
    kubernetes:
      - {eks: prod, region: eu-west-1, pod_networks: 100.64.0.0/16, exclusive: true}
      - {kubeconfig: ~/.kube/config, context: staging}
      - {in_cluster: true}
nomad:
  - name: prod
    address: https://nomad.internal:4646/
    token: file:/token
    management_token: secret:nomad-management/fleetmend
    ca_cert: /ca.pem
    client_cert: /cert.pem
    client_key: /key.pem
    server_name: server.global.nomad
    verify: false
    timeout: 500ms
    region: global
    server_port: 4600
    drain_deadline: 5m
    roll: {batch: 3, join_timeout: 20m, place_timeout: 2m, drain_timeout: 2h}
etcd:
  - name: prod
    instances: i-0123456789abcdef0
    files: {cert: /tls/etcd.crt, key: /tls/etcd.key, ca: /tls/ca.crt}
    peer_files: {cert: /tls/peer.crt, key: /tls/peer.key, ca: /tls/peer-ca.crt}
    puppet: /etc/puppetlabs/puppet/ssl
    unit: etcd@main
    user: store
    client_port: 4001
    peer_port: 7001
    restart: always
    allow_downtime: true
    coordinated_restart: true
    dependants:
      - {unit: kube-apiserver, tags: {role: control-plane}}
      - {unit: calico-node, instances: [i-0123abcd]}
    window: Sat,Sun 02:00-04:00 Europe/Berlin
    settle: 1m
    timeout: 5m
    warn_before: 14d
  - name: one-certificate
    tags: {cluster: events}
    files: {cert: /c, key: /k, ca: /a}
    acm: arn:aws:acm:us-east-1:123456789012:certificate/01234567-89ab-cdef-0123-456789abcdef
  - name: a-certificate-each
    files: {cert: /c, key: /k, ca: /a}
    acm: {i-0123abcd: "arn:aws:acm:us-east-1:123456789012:certificate/01234567-89ab-cdef-0123-456789abcdef"}
salt:
  - name: prod
    instances: [i-0123456789abcdef0]
    config_dir: /opt/salt
    settle: 10s
    deadline: 10m
    timeout: 5s
    batch: 100
    rate: 50
    restart_minions: true
    delete_keys: true
  - {name: tagged, tags: {role: salt}}
  - {name: here, local: true}
