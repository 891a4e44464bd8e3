package drill

import (
	"fmt"
	"slices"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestExpandLeavesOutOnlyWhatWasNotAskedForByName(t *testing.T) {
	pulsar := broker.Traits{Name: "pulsar", Log: true}
	faults, err := Expand([]string{"kill", "leader", "fleet"}, pulsar, true)
	testkit.Must(t, err)
	for name, want := range map[string]bool{"kill": true, "leader-cut": true, "takeover": true, "jitter": false, "shards": false, Scale: false} {
		testkit.Equal(t, name, slices.Contains(faults, name), want)
	}
	for name, want := range map[string]string{"jitter": "needs a relay", "shards": "cannot be run on pulsar"} {
		_, err := Expand([]string{name}, pulsar, true)
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}
