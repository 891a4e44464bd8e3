package rocketmq

import (
	"strings"
	"testing"

	"github.com/weir/weir/broker/ops"
)

func TestDurability(t *testing.T) {
	const controller = "brokerRole=SYNC_MASTER inSyncReplicas=1 minInSyncReplicas=1 enableControllerMode=true"
	for _, c := range []struct {
		name, settings string
		slaves         int
		want           ops.Level
	}{
		{"the defaults", "brokerRole=ASYNC_MASTER inSyncReplicas=1", 1, ops.Warning},
		{"a synchronous flush", "flushDiskType=SYNC_FLUSH brokerRole=ASYNC_MASTER", 0, ops.OK},
		{"4.9 waits for its slave", "brokerRole=SYNC_MASTER", 1, ops.OK},
		{"4.9 without its slave", "brokerRole=SYNC_MASTER", 0, ops.Problem},
		{"5 does not wait by its role alone", "brokerRole=SYNC_MASTER inSyncReplicas=1", 1, ops.Warning},
		{"5 waits for its slave", "brokerRole=SYNC_MASTER inSyncReplicas=2", 1, ops.OK},
		{"5 without its slave", "flushDiskType=SYNC_FLUSH brokerRole=SYNC_MASTER inSyncReplicas=2", 0, ops.Problem},
		{"5 goes on without its slave", "brokerRole=SYNC_MASTER inSyncReplicas=2 minInSyncReplicas=1 enableSlaveActingMaster=true enableAutoInSyncReplicas=true", 0, ops.Warning},
		{"a controller alone", controller, 1, ops.Warning},
		{"a controller's whole set", controller + " allAckInSyncStateSet=true", 1, ops.OK},
		{"a controller's set of one", controller + " allAckInSyncStateSet=true", 0, ops.Warning},
		{"Raft on three nodes", "enableDLegerCommitLog=true brokerRole=SYNC_MASTER", 2, ops.OK},
		{"Raft on one node", "enableDLegerCommitLog=true brokerRole=SYNC_MASTER", 0, ops.Warning},
	} {
		settings := brokerSettings{}
		for setting := range strings.FieldsSeq(c.settings) {
			name, value, _ := strings.Cut(setting, "=")
			settings[name] = value
		}
		found := settings.durability("broker-a", c.slaves)
		found.Pass(ops.CheckSettings, "")
		if found[0].Level != c.want {
			t.Errorf("%s: got %v, want %s", c.name, found, c.want)
		}
	}
}
