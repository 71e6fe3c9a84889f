# The operations `restore` and `clean`.

# Release 406b47b did not note what it installed. That was a staged file, or the backup and the staged CA together.
installed_by_release() (
  file=$1 backup=$2 from=$work/first-staged
  [ -d "$from" ] || from=$staged
  for part in cert key ca; do
    if same_content "$file" "$from/$part"; then return; fi
  done
  [ -f "$from/ca" ] && [ -f "$file" ] && [ "$(bundle_of "$backup" "$from/ca" | sha256sum)" = "$(sha256sum <"$file")" ]
)

# Goes back through the epoch's installs for as long as the content is ours, and prints the backup that this leads to.
# It prints the live file itself if there is none, or if that backup is damaged.
backup_to_restore() (
  file=$1 name=$(flat_name "$1") found=$1
  for step in $(list_begun_steps); do
    if same_content "$found" "$steps/$step/new/$name"; then found=$steps/$step/old/$name; fi
  done
  backup=$released_backups/$name
  if [ -f "$backup" ] && installed_by_release "$found" "$backup" && is_whole_pem "$backup"; then found=$backup; fi
  if [ "$found" = "$file" ] || is_whole_pem "$found"; then echo "$found"; else echo "$file"; fi
)

# Says how a file stands that gets no backup now. It says nothing of one that the epoch never replaced.
explain_left() (
  file=$1 name=$(flat_name "$1") verdict=
  if [ "$(backup_to_restore "$file")" != "$file" ]; then echo "needed $file" && return; fi
  for step in $(list_begun_steps) released; do
    backup=$steps/$step/old/$name replaced=$steps/$step/new/$name
    if [ "$step" = released ]; then backup=$released_backups/$name replaced=$backup; fi
    [ -f "$replaced" ] || continue
    if ! is_whole_pem "$backup"; then
      verdict=bad-backup
    elif same_content "$file" "$backup"; then
      echo "restored $file" && return
    else
      verdict=${verdict:-changed}
    fi
  done
  [ -z "$verdict" ] || echo "$verdict $file"
)

restore_file() {
  file=$1 backup=$2
  if [ "$backup" = "$file" ]; then
    explain_left "$file"
  elif same_content "$file" "$backup"; then
    echo "restored $file"
  elif [ -e "$work/restored-$epoch" ]; then
    echo "changed $file" # It was put back once, so it has been installed again since.
  else
    prepare "$file" "$backup"
    echo "restored $file"
  fi
}

# A certificate and its key go back only if they then fit. Adds the certificate that will be live to $leaves.
restore_pair() {
  cert=$1 key=$2
  [ -n "$cert" ] || return 0
  old_cert=$(backup_to_restore "$cert")
  old_key=$(backup_to_restore "$key")
  key_fits "$old_cert" "$old_key" || old_cert=$cert old_key=$key
  restore_file "$cert" "$old_cert"
  restore_file "$key" "$old_key"
  leaves="$leaves $old_cert"
}

# If somebody else's certificate stays, so does the CA file that it needs: without it, a restart would lock etcd out.
restore_ca() {
  ca=$1
  [ -n "$ca" ] || return 0
  old_ca=$(backup_to_restore "$ca")
  for leaf in $leaves; do
    if [ "$old_ca" != "$ca" ] && ca_covers "$ca" "$leaf" && ! ca_covers "$old_ca" "$leaf"; then old_ca=$ca; fi
  done
  restore_file "$ca" "$old_ca"
}

# The installed files that etcd's settings have stopped naming. Whoever changed those may be using them otherwise.
list_moved() (
  for installed in "$steps"/*/new/*; do
    file=$(echo "${installed##*/}" | tr % /)
    case " $files " in *" $file "*) ;; *) [ ! -f "$installed" ] || echo "moved $file" ;; esac
  done
)

restore() {
  list_moved
  before=$(live_digest "")
  leaves=
  restore_pair "$client_cert" "$client_key"
  [ "$peer_cert $peer_key" = "$client_cert $client_key" ] || restore_pair "$peer_cert" "$peer_key"
  restore_ca "$client_ca"
  [ "$peer_ca" = "$client_ca" ] || restore_ca "$peer_ca"
  [ "$(live_digest "")" = "$before" ] || refuse "$CHANGED" "its files changed while their backups were read"
  swap_in_prepared
  touch "$work/restored-$epoch"
}

clean_up() {
  touch "$work/closed" || : # On a full disk this works only after the deletion.
  find "$work" -mindepth 1 -maxdepth 1 -type d -exec rm -rf {} +
  for file in $files; do
    if target=$(readlink -f "$file"); then rm -f "$target.fleetmend"; fi
  done
  touch "$work/closed"
}
