# The operation `change`.

# Stored steps hold this digest, so its recipe cannot change.
# shellcheck disable=SC2086
live_digest() { { echo "$1" && cat $files 2>/dev/null; } </dev/null | short_digest; }

# systemd must not inherit the lock.
restart_unit() { systemctl restart --no-block "$unit" 9>&-; }

# A supervisor starts a member that is down by itself. The pid is looked up anew, as the voters have taken a while.
restart_member() {
  if ! $supervised; then
    restart_unit
  elif [ -n "$process" ] && [ "$(current_process)" = "$process" ]; then
    kill -TERM "${process%-*}"
  fi
}

# The epoch's steps, the newest first.
list_begun_steps() (
  found=
  for step in "$steps"/*; do
    if [ -d "$step" ]; then found="${step##*/} $found"; fi
  done
  echo "$found"
)

require_as_inspected() {
  process=$(current_process)
  [ "$(live_digest "$process")" = "$expect" ] ||
    refuse "$CHANGED" "its files or its process changed since they were checked"
}

require_good_staged_files() {
  [ -d "$staged" ] || refuse "$CHANGED" "its staged files are gone"
  [ "$expect_staged" = none ] || [ "$(staged_digest "$staged")" = "$expect_staged" ] ||
    refuse "$CHANGED" "its staged files changed since they were checked"
  if ! is_whole_pem "$staged/cert" || ! is_whole_pem "$staged/ca" || ! key_fits "$staged/cert" "$staged/key"; then
    refuse "$HOST_FAULT" "the files in $staged are damaged"
  fi
}

# Copies a live file into the draft of a step, and beside it the content $2, if that is given and is different.
draft_file() {
  [ -n "$1" ] || return 0
  name=$(flat_name "$1")
  [ ! -e "$draft/old/$name" ] || return 0 # Both ports may use one file.
  cp "$1" "$draft/old/$name"
  same_content "$1" "$draft/old/$name" || refuse "$HOST_FAULT" "cannot back up $1; is the disk full?"
  if [ -n "$2" ] && ! same_content "$1" "$2"; then
    cp "$2" "$draft/new/$name"
    same_content "$2" "$draft/new/$name" || refuse "$HOST_FAULT" "cannot write to $home; is the disk full?"
    prepare "$1" "$draft/new/$name"
  fi
}

draft_side() {
  cert=$1 key=$2 ca=$3 new_cert='' new_key='' new_ca=''
  case $install in leaf | all) new_cert=$staged/cert new_key=$staged/key ;; esac
  case $install in
  ca | all) new_ca=$staged/ca ;;
  bundle)
    new_ca=$scratch/bundle
    bundle_of "${ca:-/dev/null}" "$staged/ca" >"$new_ca" || refuse "$HOST_FAULT" "cannot write to $home; is the disk full?"
    ;;
  esac
  draft_file "$cert" "$new_cert"
  draft_file "$key" "$new_key"
  draft_file "$ca" "$new_ca"
}

# Does all that needs disk space, and then every check. The step exists only once nothing speaks against it.
begin_step() {
  require_as_inspected
  if [ "$install" != none ]; then
    require_good_staged_files
    shared=$(shared_file)
    [ -z "$shared" ] || refuse "$HOST_FAULT" "$shared"
  fi
  draft=$scratch/step
  mkdir -p "$draft/old" "$draft/new" "$steps"
  draft_side "$client_cert" "$client_key" "$client_ca"
  draft_side "$peer_cert" "$peer_key" "$peer_ca"
  echo "$process" >"$draft/process"
  find "$draft" -exec sync {} +
  step=$steps/$((1001 + $(list_begun_steps | wc -w))).$marker

  if $restart; then require_healthy_voters; fi
  require_in_time
  require_as_inspected # Again, because Puppet may have run meanwhile.
  changing=true
  mv "$draft" "$step"
  sync "$steps" "$work"
}

# Each live file must be as the step found it, or as the step leaves it.
resume_step() {
  for file in $files; do
    name=$(flat_name "$file")
    if same_content "$file" "$step/new/$name"; then continue; fi
    same_content "$file" "$step/old/$name" || refuse "$CHANGED" "$file changed since this step began"
    if [ -f "$step/new/$name" ]; then prepare "$file" "$step/new/$name"; fi
  done
  if [ -n "$prepared" ]; then # Whichever process runs now has not seen all the new files.
    current_process >"$scratch/process"
    mv "$scratch/process" "$step/process"
  fi
}

restart_once() {
  process=$(current_process)
  before=$(cat "$step/process")
  if [ -n "$process" ] && [ "$process" != "$before" ]; then return; fi # An earlier delivery has done it.
  installed=$(live_digest "")
  sleep 0.1 # The process must be measurably younger than its files.
  require_healthy_voters
  [ "$(live_digest "")" = "$installed" ] || refuse "$CHANGED" "its files changed just before the restart"
  changing=true
  restart_member
}

change() {
  [ ! -e "$work/$marker" ] || return 0
  [ "$install" = none ] || [ ! -e "$work/restored-$epoch" ] || refuse "$CLOSED" "its files have been put back since"
  step=
  for begun in $(list_begun_steps); do
    if [ "${begun#*.}" = "$marker" ]; then step=$steps/$begun; fi
  done
  if [ -n "$step" ]; then resume_step; else begin_step; fi
  swap_in_prepared
  if $restart; then restart_once; fi
  touch "$work/$marker"
}
