// Package embedded runs a Kafka-protocol broker inside the process, on loopback.
package embedded

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kfake"
)

// A Kafka keeps its messages in memory until Close.
type Kafka struct {
	*kfake.Cluster
	URL string
}

// Start starts one broker on a free port.
func Start(opts ...kfake.Opt) (*Kafka, error) {
	cluster, err := kfake.NewCluster(append([]kfake.Opt{kfake.NumBrokers(1), kfake.DefaultNumPartitions(3)}, opts...)...)
	if err != nil {
		return nil, fmt.Errorf("starting the embedded broker: %w", err)
	}
	return &Kafka{cluster, "kafka://" + strings.Join(cluster.ListenAddrs(), ",")}, nil
}
