# The operations `dependant` and `find`.

require_ca_file() { [ -f "$ca_file" ] || refuse "$HOST_FAULT" "the dependant's CA file $ca_file is missing"; }

# The reverse of `certificates`.
as_pem() (
  for der in $(echo "$1" | tr , ' '); do
    echo "-----BEGIN CERTIFICATE-----" && echo "$der" | fold -w 64 && echo "-----END CERTIFICATE-----"
  done
)

# It only adds, so there is nothing to put back. The dependant must trust what etcd serves now, and what it will.
add_new_ca() {
  require_ca_file
  held=",$(certificates "$ca_file")"
  cp "$ca_file" "$scratch/ca"
  for der in $(echo "$add_ca" | tr , ' '); do
    case $held in *",$der,"*) ;; *) { echo && as_pem "$der"; } >>"$scratch/ca" ;; esac
  done
  if [ "$served" != none ]; then
    as_pem "$served" >"$scratch/served"
    # An old CA that has expired is all the more reason to go on. OpenSSL 1.0 lacks that option.
    ca_covers "$scratch/ca" "$scratch/served" || ca_covers "$scratch/ca" "$scratch/served" -no_check_time ||
      refuse "$HOST_FAULT" "$ca_file lacks the CA of the certificate that etcd serves now; put that CA back in it"
  fi
  same_content "$ca_file" "$scratch/ca" || prepare "$ca_file" "$scratch/ca"
  swap_in_prepared
}

restart_dependant() {
  noted=$work/$marker # Holds the pid from before the restart.
  if [ ! -s "$noted" ]; then
    [ "$ca_file" = none ] || add_new_ca
    pid=$(main_pid "$unit")
    [ -s "$noted.begun" ] || echo "$pid" >"$noted.begun"
    changing=true
    before=$(cat "$noted.begun")
    if [ "$pid" = "$before" ] || [ "$pid" = 0 ]; then restart_unit; fi
    mv "$noted.begun" "$noted"
    sleep 1
  fi
  pid=$(main_pid "$unit")
  before=$(cat "$noted")
  if [ "$pid" != "$before" ] && systemctl is-active --quiet "$unit"; then echo "running as process $pid"; fi
}
