# Finding etcd by its client port, and describing its process. layout.py reads those lines.

# Prints the address and the inode of each socket that listens on the client port, as /proc/net has them.
client_sockets() {
  cat /proc/net/tcp /proc/net/tcp6 2>/dev/null |
    awk -v port="$(printf %04X "$client_port")" '$4 == "0A" && split($2, at, ":") && at[2] == port { print at[1], $10 }'
}

# The same sockets, each with the pid of the etcd that holds it. Docker's proxy or a balancer may hold one too.
etcd_sockets() (
  named_etcd=$(grep -ls '^etcd' /proc/[0-9]*/comm | cut -d/ -f3)
  client_sockets | while read -r at inode; do
    for pid in $named_etcd; do
      if [ -n "$(find "/proc/$pid/fd" -lname "socket:?$inode?" 2>/dev/null)" ]; then echo "$at $pid"; fi
    done
  done
)

# Reads `etcd_sockets`, and prints the pid of this host's etcd: the one on the host's address, or else the only one.
# Where a roll has seen several, only the address counts, so that a neighbour is not taken for a member that is down.
choose_etcd() (
  own=$(echo "$address" | awk -F. 'NF == 4 { printf "%02X%02X%02X%02X", $4, $3, $2, $1 }')
  if [ -e "$work/shares-its-port" ]; then alone=0; else alone=1; fi
  awk -v own="at $own" -v alone="$alone" '"at " $1 == own { chosen = $2 } NF && !seen[$2]++ { count++; only = $2 }
    END { if (chosen) print chosen; else if (count == 1 && alone) print only }'
)

# Prints NAME=VALUE for the flags and variables that say where etcd listens and what it reads. Others may be secrets.
settings_of() (
  wanted='^(config-file|(listen|advertise|initial-advertise)-[a-z-]+-urls|[a-z-]*(cert|key|ca)-file)(=|$)'
  tr '\0' '\n' <"/proc/$1/environ" | awk -v wanted="$wanted" 'sub(/^ETCD_/, "") && (at = index($0, "=")) {
    name = tolower(substr($0, 1, at)); gsub(/_/, "-", name); if (name ~ wanted) print name substr($0, at + 1) }'
  tr '\0' '\n' <"/proc/$1/cmdline" | awk -v wanted="$wanted" 'name { print name "=" $0; name = ""; next }
    sub(/^--?/, "") && $0 ~ wanted { if (index($0, "=")) print; else name = $0 }'
)

# Of the file as the process sees it, the entries with its URLs and TLS files. It is YAML, and so may be JSON.
print_config_file() (
  pid=$1 path=$2 keys='(listen|advertise|initial-advertise)-[a-z-]+-urls|(client|peer)-transport-security'
  case $path in /*) file=/proc/$pid/root$path ;; *) file=/proc/$pid/cwd/$path ;; esac
  [ -f "$file" ] && [ -r "$file" ] || return 0
  echo config-read
  # The margin is for a file that was written just before the start, which is known only roughly.
  if is_newer_than_process "$file" "$(process_with_pid "$pid")" 1; then echo config-changed; fi
  # Without a byte-order mark, comments and the mark of a document's start.
  text=$(LC_ALL=C awk 'NR == 1 { sub(/^\357\273\277/, "") } { sub(/\r$/, ""); sub(/^---/, "") } !/^[ \t]*#/' "$file")
  if [ "$(printf %s "$text" | tr -d '[:space:]' | cut -c1)" = "{" ]; then
    printf '%s\n' "$text" | tr '\t\n' '  ' |
      grep -Eo "\"($keys)\" *: *(\"[^\"]*\"|[{][^}]*[}])" | sed 's/" *:/": /; s/^/config |/'
  else
    # An entry goes on until the next line that is indented as little as the file's first.
    printf '%s\n' "$text" | awk -v wanted="^ *[\"']?($keys)[\"']? *:" '{ sub(/[ \t]#.*/, "") } !NF { next }
      { match($0, /^ */); if (!entries++) margin = RLENGTH }
      RLENGTH <= margin { keep = $0 ~ wanted }
      keep { print "config |" $0 }'
  fi
)

describe_units() (
  pid=$1
  command -v systemctl >/dev/null || return 0
  # A service that has merely started etcd, such as cron or Docker, has another main process.
  own_unit=$(sed -n 's|.*/\([^/]*\)\.service$|\1|p' "/proc/$pid/cgroup" | head -n 1)
  if [ -n "$own_unit" ] && [ "$(main_pid "$own_unit" 2>/dev/null)" = "$pid" ]; then echo "own-unit $own_unit"; fi
  main=$(main_pid "$unit" 2>/dev/null) || return 0
  echo "unit.pid $main"
  echo "unit.program $(readlink "/proc/$main/exe" | sed 's|.*/||; s/ (deleted)$//')"
  while [ "${pid:-0}" -gt 1 ]; do
    echo "lineage $pid"
    pid=$(awk '$1 == "PPid:" { print $2 }' "/proc/$pid/status" 2>/dev/null)
  done
)

# Fails if the process has ended meanwhile: its flags would then read as none, which means no TLS.
describe_process() (
  pid=$1
  settings=$(settings_of "$pid")
  echo "pid $pid"
  echo "user $(id -un "$(awk '$1 == "Uid:" { print $3 }' "/proc/$pid/status")" 2>/dev/null)"
  echo "directory $(readlink "/proc/$pid/cwd")"
  [ "/proc/$pid/root" -ef / ] || echo contained
  printf '%s\n' "$settings" | sed 's/^/setting /'
  config_file=$(printf '%s\n' "$settings" | sed -n 's/^config-file=//p' | tail -n 1)
  [ -z "$config_file" ] || print_config_file "$pid" "$config_file"
  $supervised || describe_units "$pid"
  [ -n "$(tr -d '\0' <"/proc/$pid/cmdline")" ]
)
