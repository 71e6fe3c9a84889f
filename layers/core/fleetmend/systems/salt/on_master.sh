# shellcheck shell=sh
# Lists a Salt master's accepted keys, pings minions, or deletes keys. SSM may deliver a command late, or twice.
#
# SSM cuts output at 24,000 characters. So the call for page 0 does the work and keeps the result under its marker,
# and every call prints the result's size and one page of it.
set -eu
# The document's parameters.
: "${deadline:?}" "${operation:?}" "${directory:?}" "${marker:?}" "${page:?}" "${argument:?}"
umask 077

page_size=23000
results=${FLEETMEND_HOME:-/var/lib/fleetmend}/salt
result=$results/$marker
draft=$result.$$
program=$draft.py

die() {
  echo "fleetmend: $*" >&2
  exit 1
}

forget_old_results() {
  # Another call may remove a file while this one lists it.
  find "$results" -type f -mmin +60 -exec rm -f {} + 2>/dev/null || true
}

# Salt's own Python is beside the command from 3006 on, and in its first line before that. In 3005's onedir, the
# command is a shell script that calls a frozen program, which also runs Python files.
find_python() {
  salt=$(command -v salt) || die "salt is not installed"
  salt=$(readlink -f "$salt")
  python=${salt%/*}/bin/python3
  [ -x "$python" ] || python=$(sed -n '1s/^#! *\(.*python.*\)/\1/p' "$salt")
  [ -n "$python" ] || python=$(sed -n 's|^[^#/]*\(/[^ "]*/run/run\)[ "].*|\1 python|p' "$salt")
  [ -n "$python" ] || die "$salt does not say which Python it runs in; Salt's packages and pip installs from 2017.7 on do"
}

# Before the work, so that no key is deleted where the outcome could not be reported.
check_for_room() {
  { mkdir -p "$results" && echo >"$draft"; } || die "cannot write to $results; is the disk full?"
  rm "$draft"
}

make_result() {
  [ -r "$directory/master" ] || [ -d "$directory/master.d" ] || die "$directory holds no master's config"
  find_python
  trap 'rm -f "$draft" "$program"' EXIT
  check_for_room
  cd /
  # print_program prints on_master.py. It goes into a file, since 3005's onedir reads none from a pipe.
  print_program >"$program" || die "cannot write to $results; is the disk full?"
  # $python is not quoted, because it may be `/usr/bin/env python3`.
  $python "$program" "$operation" "$directory" "$draft" "$argument" </dev/null >&2
  [ -s "$draft" ] || die "Salt's Python gave no result; is the disk full?"
  # Only a whole result gets its name. A link replaces nothing, so all pages come from the first delivery to finish.
  ln "$draft" "$result" 2>/dev/null || [ -s "$result" ] || die "cannot keep the result in $results"
}

print_page() {
  wc -c <"$result"
  dd if="$result" bs="$page_size" skip="$page" count=1 2>/dev/null || die "cannot print the result"
}

[ "$(date +%s)" -le "$deadline" ] || die "the command arrived too late; is this host's clock right?"
forget_old_results
if [ ! -s "$result" ]; then
  [ "$page" = 0 ] || die "the result is gone"
  make_result
fi
print_page
