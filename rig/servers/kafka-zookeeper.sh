# shellcheck shell=bash
# One Kafka node with the ZooKeeper of its own release, for the scripts of the older versions.
# RIG_KAFKA_PROTOCOL sets inter.broker.protocol.version. Below 2.8, topics have no id.
# shellcheck source=rig/servers/kafka.sh
source "$(dirname "$0")/kafka.sh"

configure() {
  local port
  port=$(free_ports 2)
  cat >"${dir:?}/zoo.cfg" <<CONF
dataDir=$dir/zookeeper
clientPortAddress=127.0.0.1
clientPort=$((port + 1))
admin.enableServer=false
forceSync=no
CONF
  {
    one_node_settings
    echo broker.id=1
    echo "listeners=PLAINTEXT://127.0.0.1:$port"
    echo "zookeeper.connect=127.0.0.1:$((port + 1))"
    echo zookeeper.connection.timeout.ms=120000 # the two start together, and may be short of CPU
    if [[ -n ${RIG_KAFKA_PROTOCOL:-} ]]; then echo "inter.broker.protocol.version=$RIG_KAFKA_PROTOCOL"; fi
  } >"$dir/server.properties"
  echo "WEIR_BROKER=kafka://127.0.0.1:$port" >"$dir/env"
}

# Kafka waits for ZooKeeper by itself, so both start at once.
start() {
  local java=(java "${java_flags[@]:?}" "$(java_hosts)" -cp "${home:?}/lib/*")
  if ! alive zookeeper; then
    setsid "${java[@]}" -Xmx128m org.apache.zookeeper.server.ZooKeeperServerMain "$dir/zoo.cfg" </dev/null >"$dir/zookeeper.out" 2>&1 &
    echo $! >"$dir/zookeeper.pid"
  fi
  launch "${java[@]}" -Xmx1g kafka.Kafka "$dir/server.properties"
  await_log 'started (kafka.server.KafkaServer)\|KafkaServer id=1\] started'
}

stop() {
  halt launcher KILL
  halt zookeeper KILL
}
