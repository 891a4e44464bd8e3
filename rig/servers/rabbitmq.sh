# shellcheck shell=bash
# Shared by the scripts of RabbitMQ, which comes from conda-forge and so needs micromamba.
# RIG_RABBITMQ=3.13 picks that version in place of 4.2.
version=${RIG_RABBITMQ:-4.2}
home=$cache/rabbitmq-$version

install() { from_conda rabbitmq-server "rabbitmq-server=$version"; }

# configure_node PORT EPMD_PORT writes the files of a node, which takes PORT for AMQP and the next for clustering.
configure_node() {
  mkdir -p "$dir"
  echo "$1 $2" >"$dir/ports"
  cat >"$dir/rabbitmq.conf" <<CONF
listeners.tcp.1 = 127.0.0.1:$1
distribution.listener.interface = 127.0.0.1
disk_free_limit.absolute = 100MB
CONF
  # Acknowledgement timeouts are checked at each tick, by default once a minute.
  echo '[{rabbit, [{channel_tick_interval, 500}]}].' >"$dir/advanced.config"
  echo '[rabbitmq_consistent_hash_exchange].' >"$dir/plugins"
}

node_env() {
  local port epmd_port
  read -r port epmd_port <"$dir/ports"
  export PATH=$home/bin:$PATH HOME=$RIG_DIR LC_ALL=C.UTF-8
  export ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=$epmd_port
  export RABBITMQ_NODENAME=weir$port@localhost RABBITMQ_DIST_PORT=$((port + 1))
  export RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf RABBITMQ_ADVANCED_CONFIG_FILE=$dir/advanced.config
  export RABBITMQ_ENABLED_PLUGINS_FILE=$dir/plugins RABBITMQ_PID_FILE=$dir/node.pid
  export RABBITMQ_MNESIA_BASE=$dir/data RABBITMQ_LOG_BASE=$dir/log
  export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+sbwt none +sbwtdcpu none +sbwtdio none ${erlang_flags:-}"
  export RABBITMQ_CTL_ERL_ARGS='-kernel inet_dist_use_interface {127,0,0,1}'
}

# start_epmd starts the daemon through which Erlang's nodes find each other. It follows node_env.
start_epmd() {
  alive epmd && return
  setsid epmd </dev/null >/dev/null 2>&1 &
  echo $! >"$dir/epmd.pid"
}

# A node outlives a crash of one of its parts, and may then refuse to declare queues. The first reports have the cause.
crashes() { grep -rhE --include='*.log' -m 8 -A 12 '\[error\].*(crasher:|supervisor:)' "$RIG_DIR" | cut -c 1-300; }

node_ready='completed with'
