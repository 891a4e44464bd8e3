# shellcheck shell=bash
# Shared by the server scripts. Each defines install, configure (which writes
# $RIG_DIR/env), start and stop, and ends by running the verb it is given.
set -euo pipefail
cache=${RIG_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/weir}
dir=${RIG_DIR:?run this through rig/with-server}

need() {
  command -v "$1" >/dev/null || { echo "the rig needs $1 on the PATH" >&2; exit 1; }
}

# free_ports N prints the first of N unused ports in a row. They lie below the
# ephemeral range, so no outgoing connection takes one during a restart.
free_ports() {
  local base port
  while :; do
    base=$((20000 + RANDOM % 1000 * 10))
    for ((port = base; port < base + $1; port++)); do
      (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null && continue 2
    done
    echo "$base"
    return
  done
}

make_certs() {
  need openssl
  mkdir -p "$RIG_CERTS"
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2) name
  "${new[@]}" -subj /CN=weir-rig-ca -keyout "$RIG_CERTS/ca.key" -out "$RIG_CERTS/ca.pem" 2>/dev/null
  for name in server client; do
    "${new[@]}" -subj "/CN=$name" -CA "$RIG_CERTS/ca.pem" -CAkey "$RIG_CERTS/ca.key" \
      -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:localhost \
      -keyout "$RIG_CERTS/$name.key" -out "$RIG_CERTS/$name.pem" 2>/dev/null
  done
}

alive() {
  [[ -s $dir/$1.pid ]] && [[ $(ps -o stat= -p "$(<"$dir/$1.pid")") == [^Z]* ]]
}

# halt NAME SIGNAL ends the process in NAME.pid and waits until it is gone.
halt() {
  if alive "$1"; then kill "-$2" "$(<"$dir/$1.pid")"; fi
  while alive "$1"; do sleep 0.1; done
  rm -f "$dir/$1.pid"
}

# await_log TEXT waits until the server's output holds TEXT.
await_log() {
  local deadline=$((SECONDS + 180))
  until grep -qs "$1" "$dir/out"; do
    if ((SECONDS > deadline)) || ! alive launcher; then
      tail -n 30 "$dir/out" >&2
      echo "the server did not start" >&2
      exit 1
    fi
    sleep 0.1
  done
}

# launch COMMAND... runs the server in the background, away from our terminal.
launch() {
  : >"$dir/out"
  setsid "$@" </dev/null >"$dir/out" 2>&1 &
  echo $! >"$dir/launcher.pid"
}
