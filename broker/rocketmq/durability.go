package rocketmq

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/broker/ops"
)

// brokerSettings are a master's configuration, by name.
type brokerSettings map[string]string

// slavesAwaited returns for how many of its slaves a master waits before it confirms a message.
func (s brokerSettings) slavesAwaited(slaves int) int {
	inSync, err := strconv.Atoi(s["inSyncReplicas"])
	switch {
	case s["enableDLegerCommitLog"] == "true": // Raft waits for a majority
		return (slaves + 1) / 2
	case s["brokerRole"] != "SYNC_MASTER":
		return 0
	case err != nil: // RocketMQ 4.9 has no such setting, and waits for one
		return 1
	case s["enableControllerMode"] == "true" && s["allAckInSyncStateSet"] == "true":
		return max(slaves, s.minSlaves())
	case s["enableSlaveActingMaster"] == "true" && s["enableAutoInSyncReplicas"] == "true":
		return max(min(inSync-1, slaves), s.minSlaves())
	}
	return inSync - 1
}

// minSlaves returns the fewest slaves with which a master still confirms a message.
func (s brokerSettings) minSlaves() int {
	replicas, _ := strconv.Atoi(s["minInSyncReplicas"]) // it counts the master too
	return max(0, replicas-1)
}

// durability judges a broker that has this many live slaves. It has no finding if a confirmed message survives the loss of a machine.
func (s brokerSettings) durability(name string, slaves int) (found ops.Findings) {
	switch awaited := s.slavesAwaited(slaves); {
	case awaited > slaves:
		found.Add(ops.CheckSettings, ops.Problem,
			fmt.Sprintf("broker %s confirms a message only once %d of its slaves have it, and %d are up, so a message that fails is held in place of a dead letter", name, awaited, slaves),
			"start its slave")
	case awaited <= 0 && s["flushDiskType"] != "SYNC_FLUSH":
		found.Add(ops.CheckSettings, ops.Warning,
			fmt.Sprintf("broker %s confirms a message before it is on disk or on a replica, so a crash of its machine loses the last ones", name),
			"set flushDiskType=SYNC_FLUSH, or run a slave and set brokerRole=SYNC_MASTER, which on RocketMQ 5 also needs inSyncReplicas=2, or allAckInSyncStateSet=true with a controller")
	}
	return found
}

// settingsOf reads a master's configuration.
func (c *client) settingsOf(ctx context.Context, n node) (brokerSettings, error) {
	f, err := c.call(ctx, n, getBrokerConfig, nil)
	if err != nil {
		return nil, err
	}
	settings := brokerSettings{}
	for line := range strings.Lines(string(f.Body)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[name] = value
	}
	return settings, nil
}

// retention returns for how long the broker keeps a message, or unknown if the settings do not say.
func (s brokerSettings) retention(unknown time.Duration) time.Duration {
	hours, err := strconv.Atoi(s["fileReservedTime"])
	if err != nil {
		return unknown
	}
	return time.Duration(hours) * time.Hour
}
