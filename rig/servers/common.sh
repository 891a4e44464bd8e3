# shellcheck shell=bash
# Shared by the server scripts. Each defines install, configure (which writes
# $RIG_DIR/env) and start, and ends by running the verb it is given.
set -euo pipefail
cache=${RIG_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/weir}
dir=${RIG_DIR:?run this through rig/with-server}

need() {
  command -v "$1" >/dev/null || { echo "the rig needs $1 on the PATH" >&2; exit 1; }
}

# free_ports N prints the first of N unused ports in a row. They lie below the
# ephemeral range, so no outgoing connection takes one during a restart. A link to
# our folder keeps them from servers that start at the same time.
free_ports() {
  local base port
  mkdir -p "$cache/ports"
  while :; do
    base=$((20000 + RANDOM % 1000 * 10))
    [[ -e $cache/ports/$base ]] && continue
    ln -sfn "$dir" "$cache/ports/$base"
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

pid_of() { cat "$dir/$1.pid" 2>/dev/null || true; }
runs() { [[ -n $1 && $(ps -o stat= -p "$1") == [^Z]* ]]; }
alive() { runs "$(pid_of "$1")"; }

# halt NAME SIGNAL ends the process in NAME.pid and waits until it is gone. The file
# is read once, since RabbitMQ deletes it a second before it lets go of its ports.
halt() {
  local pid
  pid=$(pid_of "$1")
  if runs "$pid"; then kill "-$2" "$pid" || true; fi
  while runs "$pid"; do sleep 0.1; done
  rm -f "$dir/$1.pid"
}

# await_log TEXT waits until the server's output holds TEXT.
await_log() { await grep -qs "$1" "$dir/out"; }

# launch COMMAND... runs the server in the background, away from our terminal.
launch() {
  : >"$dir/out"
  setsid "$@" </dev/null >"$dir/out" 2>&1 &
  echo $! >"$dir/launcher.pid"
}

# await COMMAND... waits until COMMAND succeeds.
await() {
  local deadline=$((SECONDS + 180))
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > deadline)) || ! alive launcher; then
      tail -n 30 "$dir/out" >&2
      echo "the server did not start" >&2
      exit 1
    fi
    sleep 0.1
  done
}

# from_conda PROGRAM PACKAGE installs a package of conda-forge into $home.
from_conda() {
  [[ -x ${home:?}/bin/$1 ]] && return
  need micromamba
  micromamba create -y -q -p "$home" -c conda-forge "$2"
}

dependency() {
  local group artifact version
  IFS=: read -r group artifact version <<<"$1"
  echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$version</version>${2:-}</dependency>"
}

# from_maven GROUP:ARTIFACT:VERSION... puts jars and all that they need into $home/lib.
# $versions_of may name a POM that settles the versions of those.
from_maven() {
  need java
  [[ -d ${home:?}/lib ]] && return
  need mvn
  mkdir -p "$home"
  local jar
  {
    echo '<project><modelVersion>4.0.0</modelVersion><groupId>weir</groupId><artifactId>server</artifactId>'
    echo '<version>1</version><packaging>pom</packaging><dependencyManagement><dependencies>'
    if [[ -n ${versions_of:-} ]]; then dependency "$versions_of" '<type>pom</type><scope>import</scope>'; fi
    echo '</dependencies></dependencyManagement><dependencies>'
    for jar; do dependency "$jar"; done
    echo '</dependencies></project>'
  } >"$home/pom.xml"
  mvn -B -q -f "$home/pom.xml" org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory=partial
  mv "$home/partial" "$home/lib"
}

# Without a binding that matches its API, slf4j writes no log, and so no line that says ready.
slf4j=(org.slf4j:slf4j-{api,simple}:2.0.20)

# Tests are short, so the optimising compiler would cost more than it saves. RIG_FULL keeps it.
java_flags=(-XX:+UseSerialGC)
[[ -n ${RIG_FULL:-} ]] || java_flags+=(-XX:TieredStopAtLevel=1)

# java_client FILE ARG... runs one of the programs beside this script, on the server's own jars.
java_client() {
  java -XX:+UseSerialGC -XX:TieredStopAtLevel=1 "$(java_hosts)" -Duser.home="$dir" -cp "${home:?}/lib/*" "$(dirname "$0")/$1" "${@:2}"
}

# java_hosts prints the flag that lets a JVM find this machine's name on loopback.
java_hosts() {
  echo "127.0.0.1 localhost $(hostname)" >"$dir/hosts"
  echo "-Djdk.net.hosts.file=$dir/hosts"
}

# isolated succeeds for a server that needs a network namespace with only loopback in it.
isolated() { false; }

# export_store URL TLS_URL tells the command where a store is.
export_store() { printf 'RIG_STORE=%q\nRIG_STORE_TLS=%q\n' "$1" "$2" >"$dir/env"; }
cert_params="cacertfile=$RIG_CERTS/ca.pem&certfile=$RIG_CERTS/client.pem&keyfile=$RIG_CERTS/client.key"

# crashes prints what the server has logged of its own faults. Its logs are deleted when it stops.
crashes() { :; }

stop() { halt launcher KILL; }

restart() {
  halt launcher TERM
  start
}
