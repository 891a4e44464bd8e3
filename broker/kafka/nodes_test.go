package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/verify/testkit"
)

func listing(hosts ...string) (brokers []kmsg.MetadataResponseBroker) {
	for _, host := range hosts {
		brokers = append(brokers, kmsg.MetadataResponseBroker{Host: host, Port: 1})
	}
	return brokers
}

func TestConnectionsEndWithTheirNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes := &nodeSet{configured: []string{"balancer:1", "a:1"}, nodes: map[string]*node{}}
		guarded := nodes.guard(func(context.Context, string, string) (net.Conn, error) {
			conn, _ := net.Pipe()
			return conn, nil
		})
		dial := func(address string) error {
			_, err := guarded(t.Context(), "tcp", address)
			return err
		}
		nodes.update(listing("a", "b"))
		frozen, err := guarded(t.Context(), "tcp", "a:1")
		testkit.Must(t, err, dial("balancer:1"))

		nodes.update(listing("b"))
		_, err = frozen.Read(make([]byte, 1))
		testkit.Equal(t, "the read ends", errors.Is(err, io.ErrClosedPipe), true)
		testkit.Equal(t, "a new connection is refused", errors.Is(dial("a:1"), errNodeDropped), true)
		testkit.Equal(t, "seeds", fmt.Sprint(nodes.seeds()), "[balancer:1 b:1]")
		testkit.Must(t, dial("balancer:1"))

		// It may be the first node to come back, when no other can say so.
		time.Sleep(avoidDropped)
		testkit.Must(t, dial("a:1"))

		nodes.update(listing("b"))
		nodes.update(listing("a", "b"))
		testkit.Must(t, dial("a:1"))
	})
}

func TestNewReplicasGoToOtherRacks(t *testing.T) {
	var nodes []kmsg.MetadataResponseBroker
	for id, rack := range []string{"a", "a", "b", "b", "c"} {
		nodes = append(nodes, kmsg.MetadataResponseBroker{NodeID: int32(id), Rack: &rack})
	}
	testkit.Equal(t, "three replicas", fmt.Sprint(addReplicas([]int32{0}, 3, nodes)), "[0 2 4]")
	testkit.Equal(t, "more replicas than racks", fmt.Sprint(addReplicas([]int32{3}, 4, nodes)), "[3 4 0 1]")
	testkit.Equal(t, "more replicas than nodes", fmt.Sprint(addReplicas([]int32{0}, 3, nodes[:2])), "[0 1]")
}
