# shellcheck shell=bash
# Shared by the RocketMQ scripts, which set $version first. They need Java 17 or later, Maven, root and ip.
# A broker's HA port binds every address, so the servers run in a network namespace of their own.
#
# The nodes of cluster.sh are the brokers, and node N listens on port 10901 + 10 N.
# Their own verbs: those of cluster.sh, "produce" and "admin".
# shellcheck source=rig/servers/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=rig/servers/cluster.sh
source "$(dirname "$0")/cluster.sh"
home=$cache/rocketmq-${version:?}
names=127.0.0.1:9876

# 4.9 refuses an access key of fewer than seven letters.
key=weir-rig
secret=rig-secret

install() { from_maven org.apache.rocketmq:rocketmq-{namesrv,broker}:"$version"; }

isolated() { :; }

port_of() { echo $((10901 + 10 * $1)); }

# configure_names SETTING... sets up the name server, and tells the command where it is.
configure_names() {
  make_certs
  in_node names make_home
  printf '%s\n' bindAddress=127.0.0.1 listenPort=9876 "$@" >"$dir/names/server.conf"
  echo "WEIR_BROKER=rocketmq://$key:$secret@$names" >"$dir/env"
}

# configure_broker N NAME SETTING... sets up node N as a broker of that name.
configure_broker() {
  in_node "$1" make_home
  cat >"$dir/$1/server.conf" <<CONF
brokerName=$2
listenPort=$(port_of "$1")
namesrvAddr=$names
brokerIP1=127.0.0.1
brokerIP2=127.0.0.1
bindAddress=127.0.0.1
storePathRootDir=$dir/$1/store
mappedFileSizeCommitLog=16777216
mappedFileSizeConsumeQueue=200000
maxHashSlotNum=1000
maxIndexNum=10000
timerWheelEnable=false
diskMaxUsedSpaceRatio=95
$(logins)
$(printf '%s\n' "${@:3}")
CONF
}

logins() {
  if [[ $version == 4.* ]]; then
    echo aclEnable=true
    return
  fi
  cat <<CONF
authenticationEnabled=true
authenticationMetadataProvider=org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider
authorizationEnabled=true
authorizationMetadataProvider=org.apache.rocketmq.auth.authorization.provider.LocalAuthorizationMetadataProvider
initAuthenticationUser={"username":"$key","password":"$secret"}
innerClientAuthenticationCredentials={"accessKey":"$key","secretKey":"$secret"}
CONF
}

# make_home writes what the programs read from ROCKETMQ_HOME. Only 4.9 needs the accounts and the logs' settings.
make_home() {
  mkdir -p "$dir/conf"
  printf 'accessKey: %s\nsecretKey: %s\n' "$key" "$secret" >"$dir/conf/tools.yml"
  cat >"$dir/conf/plain_acl.yml" <<YAML
globalWhiteRemoteAddresses: []
accounts:
- {accessKey: $key, secretKey: $secret, admin: true}
YAML
  tee "$dir"/conf/logback_{namesrv,broker,tools}.xml >/dev/null <<XML
<configuration>
  <appender name="file" class="ch.qos.logback.core.FileAppender">
    <file>$dir/logs/server.log</file>
    <encoder><pattern>%d %p %m%n</pattern></encoder>
  </appender>
  <root level="INFO"><appender-ref ref="file"/></root>
</configuration>
XML
}

# launch_java ARG... starts a server in the node's folder.
launch_java() {
  ROCKETMQ_HOME=$dir launch java "${java_flags[@]}" "$(java_hosts)" -Duser.home="$dir" -cp "$home/lib/*" \
    --add-opens=java.base/{sun.nio.ch,java.nio,jdk.internal.misc,jdk.internal.ref}=ALL-UNNAMED \
    -Dtls.test.mode.enable=false -Dtls.server.certPath="$RIG_CERTS/server.pem" -Dtls.server.keyPath="$RIG_CERTS/server.key" \
    "$@" -c "$dir/server.conf"
  cp "$dir/launcher.pid" "$dir/node.pid"
}

launch_node() {
  registrations "$1" >"$dir/$1/registrations"
  in_node "$1" launch_java -Xmx1g org.apache.rocketmq.broker.BrokerStartup
}

# A broker can say "boot success" 10 s before the name server has a route to it.
await_node() { in_node "$1" await has_registered "$1"; }

registrations() { grep -rh "new broker registered.*:$(port_of "$1")\b" "$RIG_DIR/names/logs" | wc -l || true; }
has_registered() { (($(registrations "$1") > $(<"$RIG_DIR/$1/registrations"))); }

start_names() {
  in_node names launch_java -Xmx256m org.apache.rocketmq.namesrv.NamesrvStartup
  in_node names await_log 'The Name Server boot success'
}

start() {
  start_names
  start_nodes
}

stop() {
  stop_nodes
  halt_node names KILL
}

# produce TOPIC sends lines of KEY, a tab and a body through RocketMQ's own Java client.
produce() { java_client RocketProducer.java "$names" "$key" "$secret" "$1"; }

# admin ARG... runs mqadmin. That exits with 0 also when it has failed, as when its first
# request times out on a busy machine, so its output has to tell.
admin() {
  local out
  for _ in 1 2 3 4 5; do
    out=$(ROCKETMQ_HOME=$dir/names java -XX:TieredStopAtLevel=1 "$(java_hosts)" -Duser.home="$dir" -cp "$home/lib/*" \
      org.apache.rocketmq.tools.command.MQAdminStartup "$@" -n "$names" 2>&1) || { echo "$out"; return 1; }
    echo "$out"
    [[ $out == *"command failed"* ]] || return 0
  done
  return 1
}
