# etcd's process, and how to call it.

main_pid() (
  property=$(systemctl show --property MainPID "$1") && echo "${property#MainPID=}"
)

# Prints PID-START, with the start in clock ticks since boot, because a pid alone comes round again. Empty if none runs.
process_with_pid() (
  started=$(sed 's/.*) //' "/proc/${1:-0}/stat" 2>/dev/null | cut -d' ' -f20)
  echo "${started:+$1-$started}"
)

# The etcd on the client port. The unit stands in while that starts or ends, and for one behind Docker's proxy.
current_process() (
  pid=$(etcd_sockets | choose_etcd)
  if [ -z "$pid" ] && ! $supervised && command -v systemctl >/dev/null; then pid=$(main_pid "$unit") || exit; fi
  process_with_pid "$pid"
)

# By the time of the last change of the file, or of the link to it. Unlike the modification time, it cannot be set.
# Its arguments are the file, the process as PID-START and, if it must be newer by so much, a margin in seconds.
is_newer_than_process() (
  born=$(awk -v now="$(date +%s.%N)" -v ticks="${2#*-}" -v hertz="$(getconf CLK_TCK)" -v margin="${3:-0}" \
    '{ printf "%.2f", now - $1 + ticks / hertz + margin }' /proc/uptime)
  [ -n "$(find -L "$1" -newerct "@$born" && find "$1" -newerct "@$born")" ]
)

# The server's certificate is not verified, because it may be the expired one that is being replaced.
request() (
  cert=$1 key=$2
  shift 2
  if [ -n "$cert" ]; then set -- --cert "$cert" --key "$key" "$@"; fi
  curl --disable --silent --globoff --http1.1 --insecure --noproxy '*' --max-time 2 "$@"
)
