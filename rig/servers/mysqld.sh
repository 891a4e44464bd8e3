# shellcheck shell=bash
# What MySQL and MariaDB share. Each sets server, and defines initialize.

configure() {
  make_certs
  local port url
  port=$(free_ports 1)
  cat >"$dir/init.sql" <<SQL
CREATE DATABASE IF NOT EXISTS weir;
CREATE USER IF NOT EXISTS 'weir'@'127.0.0.1' IDENTIFIED BY 'rig-secret';
GRANT ALL ON *.* TO 'weir'@'127.0.0.1' WITH GRANT OPTION;
SQL
  cat >"$dir/my.cnf" <<CONF
[mysqld]
user = $(id -un)
datadir = $dir/data
tmpdir = $dir
socket = $dir/mysql.sock
pid-file = $dir/mysqld.pid
bind-address = 127.0.0.1
port = $port
skip-name-resolve
loose-mysqlx = off
performance_schema = off
ssl-ca = $RIG_CERTS/ca.pem
ssl-cert = $RIG_CERTS/server.pem
ssl-key = $RIG_CERTS/server.key
CONF
  initialize >"$dir/out" 2>&1 || { cat "$dir/out"; exit 1; }
  url=mysql://weir:rig-secret@127.0.0.1:$port/weir
  export_store "$url" "$url?$cert_params"
}

start() {
  launch "$server" --defaults-file="$dir/my.cnf" --init-file="$dir/init.sql"
  await_log 'ready for connections'
}
