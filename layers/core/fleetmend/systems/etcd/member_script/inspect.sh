# The operations `locate` and `inspect`. layout.py and report.py read the lines that they print.

# A roll keeps the last answer, because the files of a member that is down must still be found.
locate() {
  sockets=$(etcd_sockets)
  pid=$(echo "$sockets" | choose_etcd)
  etcds=$(echo "$sockets" | awk 'NF && !seen[$2]++' | wc -l)
  if [ "$etcds" -gt 1 ]; then touch "$work/shares-its-port" || :; fi
  if [ -n "$pid" ] && found=$(describe_process "$pid" 2>/dev/null); then
    if printf '%s\n' "$found" >"$scratch/located"; then mv "$scratch/located" "$work/located" || :; fi 2>/dev/null
  else
    found=$(cat "$work/located" 2>/dev/null) || :
  fi
  printf '%s\n' "address $address" "login $(id -un)" "sockets $(client_sockets | wc -l)" "etcds $etcds" "$found" | packed
}

describe() (
  name=$1 cert=$2 key=$3 ca=$4
  echo "$name.cert $(certificates "$cert")"
  echo "$name.key $(public_key "$key")"
  [ -z "$ca" ] || echo "$name.ca $(certificates "$ca")"
)

describe_directory() {
  describe "$1" "$2/cert" "$2/key" "$2/ca"
  echo "$1.digest $(staged_digest "$2")"
}

inspect_source() {
  shared_file | sed 's/^/problem /'
  if [ ! -d "$staged" ]; then
    problem=$(fetch_source) || { echo "problem $problem" && return; }
    stage_fetched || { echo "problem cannot write to $home; is the disk full?" && return; }
    if $check_source; then describe_directory source "$staged"; fi
  elif $check_source; then
    if problem=$(fetch_source); then describe_directory source "$fetched"; else echo "source.problem $problem"; fi
  fi
  describe_directory staged "$staged"
}

etcd_can_read() {
  if [ "$user" = none ] || [ "$(id -un)" = "$user" ]; then test -r "$1"; else su -s /bin/sh -c "test -r $1" "$user"; fi
}

# A path that etcd's flags give is a path in its container, if it has one.
is_what_etcd_reads() {
  case " $found_files " in
  *" $1 "*) [ ! -e "/proc/${process%-*}/root$1" ] || [ "/proc/${process%-*}/root$1" -ef "$1" ] ;;
  esac
}

inspect_files() (
  side=$1 cert=$2 key=$3 ca=$4
  for file in $cert $key $ca; do
    is_what_etcd_reads "$file" ||
      { echo "problem etcd reads $file in its container; give the host's paths as \`files\` and \`peer_files\`" && return 1; }
    [ -f "$file" ] || { echo "problem $file is missing" && return 1; }
    etcd_can_read "$file" || { echo "problem $user cannot read $file" && return 1; }
  done
  describe "$side" "$cert" "$key" "$ca"
  if [ -n "$process" ] && [ -n "$ca" ] && is_newer_than_process "$ca" "$process"; then echo "$side.stale"; fi
)

# health.py says why there are several ways to the same facts.
inspect_health() (
  cert=$1 key=$2
  health=$(request "$cert" "$key" "$health_url/health" | one_line)
  echo "health $health"
  case $health in
  '') return ;;
  *'"true"'*) status=$(request "$cert" "$key" --data '{}' "$health_url/v3/maintenance/status" | one_line) ;;
  *) status='' && echo "health.but-for-space $(request "$cert" "$key" "$health_url/health?exclude=NOSPACE" | one_line)" ;;
  esac
  case $status in
  *'"member_id"'*)
    echo "status $status"
    echo "members $(request "$cert" "$key" --data '{}' "$health_url/v3/cluster/member/list" | one_line)"
    ;;
  *)
    request "$cert" "$key" "$health_url/metrics" |
      sed -En 's/^etcd_server_(id|version|is_leader|has_leader|proposals_(applied|committed)_total)[ {]/metric &/p'
    ;;
  esac
)

inspect_side() (
  side=$1 cert=$2 key=$3 ca=$4 url=$5
  if [ -n "$cert" ]; then inspect_files "$side" "$cert" "$key" "$ca" || return 0; fi
  [ -n "$process" ] || return 0
  [ -z "$cert" ] || echo "$side.served $(tls_client "$url" "$cert" "$key" </dev/null 2>/dev/null | certificates)"
  case $(judge_port "$url" "$cert" "$key") in
  accepted) echo "$side.handshake accepted" ;;
  alert)
    echo "$side.handshake refused"
    cert=$staged/cert key=$staged/key # These may still get in, to ask for the status.
    ;;
  *) [ "$side" = client ] || return 0 ;;
  esac
  case $side in
  client) inspect_health "$cert" "$key" ;;
  peer) echo "peer.members {\"members\": $(request "$cert" "$key" "$url/members" | one_line)}" ;;
  esac
)

# A peer port ends the connection in good order, with no alert, if the caller's address is not in its certificate.
probe_peer() (
  name=$1 url=$2 cert=$3 key=$4
  case $(judge_port "$url" "$cert" "$key") in
  accepted) echo "$name@$url accepted" ;;
  alert | closed) echo "$name@$url refused" ;;
  esac
)

# Whether the staged certificate is new to the peer port, and worth showing to the peers yet.
can_try_staged() {
  [ -n "$peer_cert" ] && [ -d "$staged" ] && ! same_content "$staged/cert" "$peer_cert" &&
    { [ -z "$peer_ca" ] || ca_covers "$peer_ca" "$staged/cert"; }
}

# All at once, so that silent peers cost one timeout between them.
probe_peers() {
  for peer in $peers; do probe_peer live "$peer" "$peer_cert" "$peer_key" & done
  if can_try_staged; then
    for peer in $peers; do probe_peer staged "$peer" "$staged/cert" "$staged/key" & done
  fi
  wait
}

list_steps() {
  for path in "$work"/*; do
    case ${path##*/} in *[!0-9a-f-]*) ;; *) echo "finished ${path##*/}" ;; esac
  done
  for step in "$work"/steps-*/*; do
    its_epoch=${step%/*} its_marker=${step##*.}
    if [ -d "$step" ] && [ ! -e "$work/$its_marker" ] && [ ! -e "$work/restored-${its_epoch##*-}" ]; then
      echo "unfinished $its_marker"
    fi
  done
}

report() {
  echo "process $process"
  echo "digest $(live_digest "$process")"
  [ "$source" = none ] || inspect_source
  inspect_side client "$client_cert" "$client_key" "$client_ca" "$client_url"
  inspect_side peer "$peer_cert" "$peer_key" "$peer_ca" "$peer_url"
  probe_peers
  list_steps
}

# The report never touches the disk, so a roll can still see a host whose disk is full.
inspect() {
  process=$(current_process)
  lines=$(report)
  printf '%s\n' "$lines" | packed
}
