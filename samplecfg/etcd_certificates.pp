# Gives etcd copies of this node's Puppet certificates, and publishes the public ones, which triggers etcd-restart.
# Without a `bucket` nothing is published, and the next sweep finds the new files.
# Nothing here notifies the etcd service: Puppet would restart members with no regard for the quorum.
#
# With `replace => false` Puppet makes only the first copies, and fleetmend installs later ones from `puppet:` in its
# config. Use that if the CA may be replaced; see docs/etcd-restart.md.
class etcd_certificates (
  Optional[String[1]] $bucket    = undef,
  String              $prefix    = 'etcd/',
  Boolean             $replace   = false,
  String[1]           $certname  = $trusted['certname'],
  String[1]           $ssldir    = '/etc/puppetlabs/puppet/ssl',
  String[1]           $directory = '/etc/etcd/tls',
  String[1]           $owner     = 'etcd',
  String[1]           $path      = '/usr/local/bin:/usr/bin:/bin',
) {
  $public = { 'etcd.crt' => "${ssldir}/certs/${certname}.pem", 'ca.crt' => "${ssldir}/certs/ca.pem" }

  file { $directory:
    ensure => directory,
    owner  => $owner,
    mode   => '0700',
  }

  ($public + { 'etcd.key' => "${ssldir}/private_keys/${certname}.pem" }).each |$name, $source| {
    file { "${directory}/${name}":
      source    => $source,
      replace   => $replace,
      owner     => $owner,
      mode      => '0600',
      show_diff => false,
      backup    => false,
    }
  }

  # The copy under `published` is made only after the upload, so a failed one is tried again at the next run.
  $published = if $bucket { $public } else { {} }
  $published.each |$name, $source| {
    $from = shellquote($source)
    $sent = shellquote("${directory}/published-${name}")
    $to   = shellquote("s3://${bucket}/${prefix}${certname}/${name}")

    exec { "publish ${name}":
      command  => "aws s3 cp ${from} ${to} && cp ${from} ${sent}",
      unless   => "cmp -s ${from} ${sent}",
      provider => shell,
      path     => $path,
      require  => File["${directory}/etcd.crt", "${directory}/etcd.key", "${directory}/ca.crt"],
    }
  }
}
