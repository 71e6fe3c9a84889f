# Reading certificates, and replacing live files. A function in round brackets keeps its variables to itself.

same_content() (
  [ -f "$1" ] && [ -f "$2" ] && one=$(sha256sum <"$1") && other=$(sha256sum <"$2") && [ "$one" = "$other" ]
)

one_line() { tr -d '\n'; }

# SSM cuts a command's output at 24,000 characters.
packed() { gzip | base64 | one_line; }

short_digest() { sha256sum | cut -c1-32; }

# The name of a live file's copies.
flat_name() { echo "$1" | tr / %; }

# Prints whole certificates and nothing else, so a key in the same file stays here. `!` marks one that has no end.
certificates() {
  awk '{ sub(/\r$/, "") }
    /-----END CERTIFICATE-----/ && inside { printf "%s,", text }
    /-----/ { inside = 0 }
    inside { text = text $1 }
    /-----BEGIN CERTIFICATE-----/ { inside = 1; text = "" }
    END { if (inside) printf "!" }' "$@"
}

# There is at least one PEM block, and the file does not stop within a block or its first line.
is_whole_pem() {
  awk '/^-----BEGIN .*-----/ { unended++; next }
    /^-----END .*-----/ { unended--; ended++; cut = 0; next }
    { cut = /^-/ }
    END { exit !(ended && !unended && !cut) }' "$1"
}

public_key() { openssl pkey -in "$1" -passin pass: -pubout -outform DER 2>/dev/null | base64 | one_line; }

key_fits() (
  cert=$1 key=$2
  of_cert=$(SSL_CERT_FILE=/dev/null openssl x509 -in "$cert" -noout -pubkey 2>/dev/null) &&
    of_key=$(openssl pkey -in "$key" -passin pass: -pubout 2>/dev/null) && [ "$of_cert" = "$of_key" ]
)

# One CA at a time: of several with the same name openssl may try only the first, and etcd tries them all.
ca_covers() (
  ca=$1 cert=$2
  shift 2
  starts=$(awk '/-----BEGIN CERTIFICATE-----/ { print NR }' "$ca")
  for start in $starts; do
    if sed -n "$start,/-----END CERTIFICATE-----/p" "$ca" | SSL_CERT_FILE=/dev/null \
      openssl verify "$@" -partial_chain -CAfile /dev/stdin -untrusted "$cert" "$cert" >/dev/null 2>&1; then return; fi
  done
  return 1
)

bundle_of() { cat "$1" && echo && cat "$2"; }

# Says so if two of certificate, key and CA are one file, perhaps through a link: to install one would destroy the other.
shared_file() (
  for pair in "certificate $client_cert" "key $client_key" "CA $client_ca" \
    "certificate $peer_cert" "key $peer_key" "CA $peer_ca"; do
    [ -z "${pair#* }" ] || echo "${pair%% *} $(readlink -f "${pair#* }")"
  done | awk '{ path = substr($0, length($1) + 2) }
    path != "" && path in role && role[path] != $1 && !said++ {
      print path " is both the " role[path] " and the " $1 " file; they must be separate files to be installed"
    }
    { role[path] = $1 }'
)

# Writes a live file's next content beside it, with its owner and mode. If the disk is full, it shows here.
prepare() {
  target=$(readlink -f "$1") content=$2
  case "$prepared " in *" $target "*) return ;; esac # Both ports may use one file.
  prepared="$prepared $target"
  rm -f "$target.fleetmend"
  cp -p "$target" "$target.fleetmend"
  cp "$content" "$target.fleetmend"
  sync "$target.fleetmend"
  same_content "$content" "$target.fleetmend" || refuse "$HOST_FAULT" "cannot write beside $target; is the disk full?"
}

# Only renames, and nothing between them: a certificate and its key disagree until both have moved.
swap_in_prepared() {
  for target in $prepared; do
    changing=true
    mv -f "$target.fleetmend" "$target"
  done
  for target in $prepared; do sync "${target%/*}/"; done
}
