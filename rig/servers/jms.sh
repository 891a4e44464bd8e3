# shellcheck shell=bash
# Shared by the ActiveMQ scripts. RIG_STOCK has the broker's default settings, where
# WEIR_BROKER has those that docs/reference/activemq.md recommends.
# shellcheck source=rig/servers/common.sh
source "$(dirname "$0")/common.sh"

make_key_store() {
  make_certs
  openssl pkcs12 -export -inkey "$RIG_CERTS/server.key" -in "$RIG_CERTS/server.pem" -passout pass:rig-secret -out "$RIG_CERTS/server.p12"
}

configure() {
  make_key_store
  local port
  port=$(free_ports 4)
  echo "$port" >"$dir/port"
  printf 'WEIR_BROKER=activemq://127.0.0.1:%d\nRIG_TLS=127.0.0.1:%d\nRIG_STOCK=127.0.0.1:%d\n' "$port" $((port + 1)) $((port + 3)) >"$dir/env"
}

# produce QUEUE sends lines of KEY, a tab and a body through the broker's own Java client.
produce() { java_client JmsProducer.java "${factory:?}" "tcp://127.0.0.1:$(($(<"$dir/port") + 2))" "$1"; }

# consume QUEUE COUNT takes messages through that client, and prints the kind and text of each.
consume() { java_client JmsConsumer.java "${factory:?}" "tcp://127.0.0.1:$(($(<"$dir/port") + 2))" "$1" "$2"; }
