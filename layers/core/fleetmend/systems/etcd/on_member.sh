# shellcheck shell=sh
# Finds and inspects an etcd member, installs staged certificates, restarts it, and puts files back. It prints no key.
#
# etcd reads its certificate and key for each new connection, so a file is live as soon as it has its name. A live
# file is therefore never written to: a complete copy is made beside it, and renamed over it.
# A command may arrive late or twice, and the host may stop after any line. Every operation is safe to repeat.
#
# A roll keeps this in /var/lib/fleetmend/etcd/ROLL:
#   located, shares-its-port what `locate` last saw of the process, and whether another etcd has its port number
#   staged/                  cert, key and ca, as the source had them
#   first-staged/            the same from before the first restage
#   steps-EPOCH/N.MARKER/    a change that has begun: old/ has all live files as they were, new/ what it installs
#   backup-EPOCH/            the backups of release 406b47b, which kept no steps
#   MARKER                   the step has run to its end
#   restored-EPOCH, closed   these turn away a command that arrives after a restore or the clean-up
set -eu
umask 077
export LC_ALL=C

# The parameters, with the document's defaults. No path or URL has a space or a wildcard, so lists split safely.
: "${operation:?}" "${deadline:?}" "${unit:?}" "${user:=none}" "${files:?}" "${endpoints:?}" "${urls:=none}"
: "${source:=none}" "${roll:=none}" "${epoch:=0}" "${marker:=0}" "${expect:=0}" "${expect_staged:=none}"
: "${install:=none}" "${restart:=false}" "${check_source:=false}" "${peers:=none}" "${voters:=none}"
: "${supervised:=false}" "${found_files:=none}" "${ca_file:=none}" "${add_ca:=none}" "${served:=none}"
# shellcheck disable=SC2086
set -- $files $endpoints
# A port with no TLS has no files, and one that checks no caller may have no CA file. `none` then becomes empty.
client_cert=${1#none} client_key=${2#none} client_ca=${3#none} peer_cert=${4#none} peer_key=${5#none} peer_ca=${6#none}
files="$client_cert $client_key $client_ca $peer_cert $peer_key $peer_ca"
address=${7%:*} client_port=${7#*:}
[ "$address" != 0.0.0.0 ] || address=${FLEETMEND_ADDRESS:-}
[ "$urls" != none ] || urls="https://$7 https://$8 https://$7"
# shellcheck disable=SC2086
set -- $urls
client_url=$1 peer_url=$2 health_url=$3
peers=${peers#none} voters=${voters#none} found_files=${found_files#none}

home=${FLEETMEND_HOME:-/var/lib/fleetmend}/etcd
scratch=$home/scratch # For this command alone.
locked=false
changing=false        # True from the first thing that this command does to a live file or a process.
prepared=             # The live files that have their next content beside them.

# These exit statuses promise that nothing was changed. `Refusal` in commands.py has the same numbers.
LATE=80 BUSY=81 CHANGED=82 VOTER_UNHEALTHY=83 CLOSED=84 HOST_FAULT=85
PART_WAY=1

refuse() {
  echo "fleetmend: $2" >&2
  exit "$1"
}

on_exit() {
  status=$?
  set +e
  for target in $prepared; do rm -f "$target.fleetmend"; done
  if $locked; then rm -rf "$scratch"; fi
  if [ "$status" = 0 ]; then exit 0; fi
  if $changing; then exit "$PART_WAY"; fi
  if [ "$status" -ge "$LATE" ] && [ "$status" -le "$HOST_FAULT" ]; then exit "$status"; fi
  exit "$HOST_FAULT"
}

require_in_time() {
  [ "$(date +%s)" -le "$deadline" ] || refuse "$LATE" "the command arrived too late; is this host's clock right?"
}

# The document has these files' text in place of the lines that name them.
. ./member_script/files.sh
. ./member_script/process.sh
. ./member_script/ports.sh
. ./member_script/locate.sh
. ./member_script/stage.sh
. ./member_script/inspect.sh
. ./member_script/change.sh
. ./member_script/restore.sh
. ./member_script/dependant.sh

# ---- The command

trap on_exit EXIT
for tool in openssl curl flock; do
  command -v "$tool" >/dev/null || refuse "$HOST_FAULT" "$tool is not installed"
done
require_in_time
mkdir -p "$home"
exec 9>>"$home/lock"
flock -w 20 9 || refuse "$BUSY" "another command is running"
locked=true
require_in_time
rm -rf "$scratch"
find "$home" -mindepth 1 -maxdepth 1 -type d -mtime +8 ! -name "$roll" -exec rm -rf {} +

work=$home/$roll
if [ -e "$work/closed" ] && [ "$operation" != clean ]; then
  case $operation in locate | inspect) roll=none ;; *) refuse "$CLOSED" "this roll has ended" ;; esac
fi
[ "$roll" != none ] || work=$scratch/roll
staged=$work/staged fetched=$scratch/fetched steps=$work/steps-$epoch released_backups=$work/backup-$epoch
# An operation that needs these directories fails on its own without them. The others must work on a full disk.
mkdir -p "$scratch" "$work" || :
touch -c "$work" || :

case $operation in
locate) locate ;;
inspect) inspect ;;
change) change ;;
restore) restore ;;
restage) restage ;;
dependant) restart_dependant ;;
find) require_ca_file ;;
clean) clean_up ;;
esac
