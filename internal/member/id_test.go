package member

import (
	"strings"
	"testing"
	"time"
)

func TestMemberIDsDoNotCollide(t *testing.T) {
	seen := map[string]bool{}
	for range 20_000 {
		id := newID("prod", "billing")
		if seen[id] {
			t.Fatalf("%s came twice among %d members", id, len(seen))
		}
		seen[id] = true
	}
}

func TestLongestMemberIDIsRead(t *testing.T) {
	name := strings.Repeat("n", MaxText)
	beat := heartbeat{InstanceID: newID(name, name), Timestamp: stamp(time.Now().UnixMilli())}
	if _, fault := decodeHeartbeat(beat.encode()); fault != "" {
		t.Errorf("its heartbeat is %s", fault)
	}
}
