# shellcheck shell=sh
# Reads an etcd cluster's members from one of its hosts, removes a dead one, or moves the leadership.
#
# It writes no file and takes no lock. seat_report.py reads the lines that it prints.
set -euf
export LC_ALL=C

# The parameters, with the document's defaults. No path or URL has a space, so lists split safely.
: "${operation:?}" "${deadline:?}" "${unit:?}" "${endpoint:?}" "${supervised:=false}" "${urls:=none none none}"
: "${files:=none none none none}" "${asked:=none}" "${rehearse:=false}" "${member:=0}" "${target:=none}" "${voters:=none}"
address=${endpoint%:*} client_port=${endpoint#*:}
[ "$address" != 0.0.0.0 ] || address=${FLEETMEND_ADDRESS:-}
# shellcheck disable=SC2086
set -- $urls $files
client_url=$1 peer_url=$2 health_url=$3 client_cert=${4#none} client_key=${5#none} peer_cert=${6#none} peer_key=${7#none}
work=/nonexistent # No roll has left a note here for `choose_etcd`.
URL='https?://[][A-Za-z0-9_.:-]+'

# The document has these files' text in place of the lines that name them.
. ./member_script/process.sh
. ./member_script/locate.sh

fail() {
  echo "fleetmend: $1" >&2
  exit 1
}

# Ends the command with nothing changed, because the cluster is not as it was read.
hold() {
  echo "held $1"
  exit 0
}

require_in_time() {
  [ "$(date +%s)" -le "$deadline" ] || fail "the command arrived too late; is this host's clock right?"
}

as_client() { request "$client_cert" "$client_key" --connect-timeout 1 "$@"; }
as_peer() { request "$peer_cert" "$peer_key" --connect-timeout 1 "$@"; }

# ---- Reading

locate() (
  set +f
  sockets=$(etcd_sockets)
  pid=$(echo "$sockets" | choose_etcd)
  printf '%s\n' "address $address" "login $(id -un)" "sockets $(client_sockets | wc -l)"
  echo "etcds $(echo "$sockets" | awk 'NF && !seen[$2]++' | wc -l)"
  if [ -z "$pid" ]; then
    echo "process $(current_process 2>/dev/null)"
    return
  fi
  echo "process $pid"
  supervised=true # Nothing is restarted, so the units are of no interest.
  if found=$(describe_process "$pid" 2>/dev/null); then printf '%s\n' "$found"; fi
)

# The paths that etcd's flags give are paths in its container, if it has one.
find_files() {
  if [ -r "${client_cert:-/}" ] && [ -r "${peer_cert:-/}" ]; then return; fi
  root=/proc/$(set +f && etcd_sockets | choose_etcd)/root
  [ -r "${client_cert:-/}" ] || client_cert=$root$client_cert client_key=$root$client_key
  [ -r "${peer_cert:-/}" ] || peer_cert=$root$peer_cert peer_key=$root$peer_key
}

# On one line, a member's health, its id, whether it leads, and its active links. A full database costs no vote.
standing() (
  health=$(as_client "$1/health?exclude=NOSPACE") || return 0
  case $health in *'"health":"true"'* | *'"health": "true"'*) printf 'healthy ' ;; esac
  as_client "$1/metrics" | awk -F'"' '/^etcd_server_id[{]/ { printf "id=%s ", $2 }
    /^etcd_server_is_leader 1/ { printf "leads " }
    /^etcd_server_has_leader 1/ { printf "led " }
    /^etcd_network_active_peers[{]/ && !/ 0$/ { printf "link=%s ", $4 }'
)

# The peer port gives the list with no gateway and no user, and a learner's does too.
list_members() {
  as_peer --include "$peer_url/members" | awk '{ sub(/\r$/, "") }
    tolower($1) == "x-etcd-cluster-id:" { print "cluster " $2 } /^[[]/ { print "members {\"members\": " $0 "}" }'
}

# Prints what is at a peer URL: `closed`; or `open`, its address and, if an etcd answers, the id of its cluster.
knock() {
  as_peer --include --write-out '\nconnected %{time_connect} %{remote_ip}\n' "$1/members" | awk '{ sub(/\r$/, "") }
    tolower($1) == "x-etcd-cluster-id:" { cluster = $2 }
    $1 == "connected" { open = $2 + 0 > 0 || cluster != ""; at = $3 == "" ? "-" : $3 }
    END { print open ? "open " at " " cluster : "closed" }'
}

urls_in() { printf '%s\n' "$1" | sed -n "s/.*\"$2\":[[]\\(\\(\"[^\"]*\",*\\)*\\)[]].*/\\1/p" | grep -Eo "$URL"; }

resolve() (
  name=${1#*://} && name=${name%:*}
  case $name in \[*) ;; *[!0-9.]*)
    echo "resolved $name $(timeout 2 getent ahostsv4 "$name" | awk '!seen[$1]++ { printf "%s ", $1 }')"
    ;;
  esac
)

# A member whose own host is not asked gives its standing at its client port, if this host can reach that.
probe_member() (
  ask=false
  for url in $(urls_in "$1" peerURLs); do
    resolve "$url" &
    found=$(knock "$url")
    echo "port $url $found"
    # shellcheck disable=SC2086
    set -- "$1" $found
    if [ $# = 4 ]; then case " $asked " in *" $3 "*) ;; *) ask=true ;; esac; fi
  done
  if $ask; then
    for url in $(urls_in "$1" clientURLs); do echo "other $(standing "$url")" & done
    echo "leader $(named_leader)"
  fi
  wait
)

# By its metrics, a follower does not name its leader.
named_leader() {
  { as_client --fail --data '{}' "$health_url/v3/maintenance/status" || control endpoint status -w json; } 2>/dev/null |
    sed -n 's/.*"leader":"*\([0-9]*\).*/\1/p'
}

# The health comes first: it goes through raft, so the list after it is up to date.
read_seats() {
  own=$(standing "$health_url")
  if [ -z "$own" ]; then
    echo "process $(set +f && current_process 2>/dev/null)"
    return
  fi
  list=$(list_members)
  printf '%s\n' "own $own" "$list"
  # All at once, so that silent members cost one timeout between them.
  printf '%s\n' "$list" | tr '{' '\n' | {
    while read -r entry; do
      case $entry in *'"peerURLs"'*) probe_member "$entry" & ;; esac
    done
    wait
  }
  # Only a user who may change the members may list the users. The list itself is dropped.
  if $rehearse; then administer auth/user/list '{}' user list; fi
}

# ---- Changing

control() {
  ETCDCTL_API=3 ETCDCTL_ENDPOINTS=$client_url ETCDCTL_CERT=$client_cert ETCDCTL_KEY=$client_key \
    ETCDCTL_INSECURE_SKIP_TLS_VERIFY=${client_cert:+true} timeout 6 etcdctl "$@"
}

# Makes one call through the gateway or, if that does not pass it on, with etcdctl. Prints `accepted`, or why not.
administer() (
  path=$1 body=$2
  shift 2
  answer=$(as_client --max-time 6 --write-out ' (HTTP %{http_code})' --data "$body" "$health_url/v3/$path" | tr -d '\n')
  case $answer in *'(HTTP 200)') echo accepted && return ;; esac
  printf 'gateway %.300s\n' "$answer"
  case $answer in
  *'(HTTP 40'[013]')') ;;
  *etcdserver:* | *'(HTTP 000)') return ;; # etcd itself has answered, or may yet.
  esac
  command -v etcdctl >/dev/null || return 0
  if answer=$(control "$@" 2>&1 >/dev/null); then echo accepted && return; fi
  printf 'etcdctl %.300s\n' "$(printf '%s\n' "$answer" | tail -n 1)"
)

# A command can be held up while a voter dies or freezes, and etcd's own check misses that for some seconds.
require_voters() {
  silent=$(
    for url in ${voters#none}; do { as_peer --fail "$url/version" >/dev/null || printf '%s ' "$url"; } & done
    wait
  )
  [ -z "$silent" ] || hold "the voter at ${silent%% *} does not answer"
  own=$(standing "$health_url")
  case $own in healthy*) ;; *) hold "the member on this host is not healthy" ;; esac
}

remove() {
  [ "$target" != none ] || fail "the member's peer URL is missing"
  cluster=$(list_members | sed -n 's/^cluster //p')
  [ -n "$cluster" ] || hold "the member on this host does not answer"
  for url in $target; do
    # shellcheck disable=SC2046
    set -- $(knock "$url")
    [ "$1" = closed ] || [ "${3:-$cluster}" != "$cluster" ] || hold "it answers at $url"
  done
  require_voters
  case $own in *"=$member "*) hold "it is this host's member, or has an active link to that" ;; esac
  require_in_time
  administer cluster/member/remove "{\"ID\": \"$(printf %u "0x$member")\"}" member remove "$member"
  list_members
}

hand_over() {
  require_voters
  case $own in *leads*) ;; *) echo accepted && return ;; esac
  require_in_time
  administer maintenance/transfer-leadership "{\"targetID\": \"$(printf %u "0x$member")\"}" move-leader "$member"
}

# ---- The command

command -v curl >/dev/null || fail "curl is not installed"
require_in_time
find_files
case $operation in
locate) locate ;;
read) read_seats ;;
remove) remove ;;
hand-over) hand_over ;;
esac
