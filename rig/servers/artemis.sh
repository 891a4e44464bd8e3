# shellcheck shell=bash
# Shared by the Artemis scripts. They need Java 17 or later, and Maven.
# shellcheck source=rig/servers/jms.sh
source "$(dirname "$0")/jms.sh"
version=2.57.0
home=$cache/artemis-$version
factory=org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory

# The log has one of these codes once a primary or a backup serves clients.
active='AMQ221007\|AMQ221010'

install() { from_maven org.apache.artemis:artemis-{jakarta-server,amqp-protocol}:$version "${slf4j[@]}"; }

# The backlogs of a full run outgrow a heap of 1 GB.
heap=1g
[[ -z ${RIG_FULL:-} ]] || heap=4g

# launch_artemis PORT [primary|backup] starts a broker on the journal in $RIG_DIR/data.
launch_artemis() {
  launch java -Xmx$heap "${java_flags[@]}" -Dorg.slf4j.simpleLogger.log.org.apache.activemq.audit=off \
    -cp "$home/lib/*" "$(dirname "$0")/Artemis.java" "$RIG_DIR/data" "$1" "$RIG_CERTS/server.p12" "${2:-alone}"
}
