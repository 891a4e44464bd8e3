package kafka_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

func createTopic(t *testing.T, server *embedded.Kafka, name string, replicas int16) {
	_, err := kadm.NewClient(newClient(t, server)).CreateTopic(t.Context(), 1, replicas, nil, name)
	testkit.Must(t, err)
}

func TestMajorityConfirmsWhereTheSourcesSettingsAreHidden(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.NumBrokers(3))
	createTopic(t, server, "t", 3)
	var hidden atomic.Bool
	hidden.Store(true)
	server.ControlKey(kmsg.DescribeConfigs.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		resp := r.ResponseKind().(*kmsg.DescribeConfigsResponse)
		resp.Resources = []kmsg.DescribeConfigsResponseResource{{ResourceName: "t", ErrorCode: kerr.TopicAuthorizationFailed.Code}}
		return resp, nil, hidden.Load()
	})
	testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "dlq", DeadLettersOf: "t"}))
	hidden.Store(false)
	testkit.Equal(t, "min.insync.replicas", settingOf(t, server, "dlq", "min.insync.replicas"), "2")
}

func TestSetupPrintsTheReassignmentThatItMayNotMake(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.NumBrokers(3))
	createTopic(t, server, "t", 3)
	createTopic(t, server, "g.weir.commands", 1)
	server.ControlKey(kmsg.AlterPartitionAssignments.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		resp := r.ResponseKind().(*kmsg.AlterPartitionAssignmentsResponse)
		resp.ErrorCode = kerr.ClusterAuthorizationFailed.Code
		return resp, nil, true
	})
	testkit.Contains(t, fmt.Sprint(setUp(t, b)), "has 1 replica", "CLUSTER_AUTHORIZATION_FAILED", `{"topic":"g.weir.commands","partition":0,"replicas":[`, "kafka-reassign-partitions.sh")
}
