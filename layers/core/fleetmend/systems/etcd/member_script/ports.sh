# What a member's ports, and those of its peers, answer.

# -CAfile makes openssl send the certificate's chain, and SSL_CERT_FILE saves it from loading public authorities.
tls_client() (
  url=$1 cert=$2 key=$3
  shift 3
  SSL_CERT_FILE=/dev/null timeout 2 openssl s_client -connect "${url#https://}" \
    -cert "$cert" -key "$key" -pass pass: -CAfile "$cert" "$@"
)

# Prints all that openssl says about one request. Under TLS 1.3 a refusal comes after the handshake, and a request
# that crosses it resets the connection before the alert is read. Hence the pause.
tls_transcript() {
  { sleep 0.1 && printf 'GET /version HTTP/1.0\r\n\r\n'; } 2>/dev/null | tls_client "$@" -ign_eof 2>&1 ||
    [ $? != 124 ] || echo "timed out"
}

# Prints `accepted`; `alert` or `closed` if that happened three times in five more tries; or nothing, for unknown.
# curl gives an alert and a reset the same exit status, so openssl is asked why it failed.
judge_port() (
  url=$1 cert=$2 key=$3 alerts=0 closes=0 status=0
  request "$cert" "$key" "$url/version" >/dev/null || status=$?
  case $status in
  0) echo accepted && return ;;
  28) return 0 ;; # No answer in time.
  esac
  [ -n "$cert" ] || return 0 # Such a port has no certificate to refuse.
  for _ in 1 2 3 4 5; do
    case $(tls_transcript "$url" "$cert" "$key") in
    *HTTP/1.[01]\ [1-5][0-9][0-9]*) echo accepted && return ;;
    # The alerts that are about a certificate (RFC 8446, section 6).
    *"SSL alert number "4[2-689]* | *"SSL alert number 116"*) alerts=$((alerts + 1)) ;;
    *"timed out" | *connect:errno=111*) return 0 ;; # Silence, or nothing listens.
    *"END CERTIFICATE"*closed) closes=$((closes + 1)) ;;
    esac
    if [ "$alerts" = 3 ]; then echo alert && return; fi
    if [ "$closes" = 3 ]; then echo closed && return; fi
  done
)

# Prints `healthy` or `unhealthy`, or nothing if that client port does not let this host in.
health_at() (
  url=$1 cert=$client_cert key=$client_key
  for _ in live staged; do
    status=0
    request "$cert" "$key" "$url/version" >/dev/null || status=$?
    [ "$status" != 28 ] || return 0 # No answer in time, which another certificate will not mend.
    if [ "$status" = 0 ]; then
      if request "$cert" "$key" "$url/health" | grep -q '"health": *"true"'; then
        echo healthy && return
      fi
      echo unhealthy && return
    fi
    cert=$staged/cert key=$staged/key
  done
)

# Members need reach only each other's peer port. Then that must answer, and this host's own etcd must have a quorum.
is_healthy_voter() (
  its_health_url=${1%,*} its_peer_url=${1#*,}
  health=$(health_at "$its_health_url")
  if [ -z "$health" ] && request "$peer_cert" "$peer_key" "$its_peer_url/version" >/dev/null; then
    health=$(health_at "$health_url")
  fi
  [ "$health" = healthy ]
)

# A command can be held up while another member dies, so the planner's own look at them is not enough.
# All at once, so that closed ports cost one timeout between them.
require_healthy_voters() {
  healthy=$(
    for voter in $voters; do { is_healthy_voter "$voter" && printf ' %s ' "$voter"; } & done
    wait
  )
  for voter in $voters; do
    case $healthy in
    *" $voter "*) ;;
    *) refuse "$VOTER_UNHEALTHY" "the member at ${voter%,*} is not healthy, so this one was not restarted" ;;
    esac
  done
}
