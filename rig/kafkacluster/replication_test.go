package kafkacluster_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func deadLettersOf(topic string) string { return topic + "." + topic + ".dlq" }

// ownTopicsOf lists what weir creates for a topic, beside the dead letters.
func ownTopicsOf(topic string) []string {
	return []string{topic + ".weir.heartbeats", topic + ".weir.commands", topic + "." + topic + ".retry", deadLettersOf(topic) + ".weir.marks"}
}

// createAsReleased creates the topics as the first release did on a cluster with Kafka's defaults.
func (c *cluster) createAsReleased(topic string) {
	forever := map[string]*string{"retention.ms": new("-1"), "max.message.bytes": new("2097164")}
	own := ownTopicsOf(topic)
	c.create(own[0], 2, 1, nil)
	c.create(own[1], 1, 1, forever)
	c.create(own[2], 3, 3, forever)
	c.create(own[3], 1, 3, forever)
	c.create(deadLettersOf(topic), 1, 3, forever)
}

// checkReplicatedAsSource waits, since each node hears of a change in its own time.
func (c *cluster) checkReplicatedAsSource(topics ...string) {
	c.t.Helper()
	for _, topic := range topics {
		var got string
		testkit.Wait(c.t, topic+" to have its source's replication", func() bool {
			replicas := 3
			for _, p := range c.partitions(topic) {
				replicas = min(replicas, len(p.Replicas))
			}
			described, _ := c.admin.DescribeTopicConfigs(c.t.Context(), topic) // it is asked again
			for _, resource := range described {
				for _, config := range resource.Configs {
					if config.Key == "min.insync.replicas" {
						got = fmt.Sprint(replicas, " ", config.MaybeValue())
					}
				}
			}
			return got == "3 2"
		})
	}
}

func TestWhatWeirCreatesHasItsSourcesReplication(t *testing.T) {
	c := openCluster(t)
	bySetup := c.newSource()
	c.weir(0, "setup", bySetup)
	c.checkReplicatedAsSource(append(ownTopicsOf(bySetup), deadLettersOf(bySetup))...)

	byUse := c.newSource()
	m := c.startMember(byUse, func(context.Context, *weir.Message) error { return weir.Permanent(errors.New("bad")) })
	c.publish(byUse, 1)
	testkit.Wait(t, "a dead letter", func() bool { return m.DeadLetters() == 1 && m.Stats().Fleet.Connected })
	m.Stop()
	harness.Run(t, "", harness.Binary(), "dlq", "replay", "--topic", byUse, "--group", byUse, "--yes")
	c.checkReplicatedAsSource(append(ownTopicsOf(byUse), deadLettersOf(byUse))...)
	testkit.Contains(t, c.weir(0, "doctor", byUse), "as many replicas")
}

func TestTopicsOfTheFirstReleaseAreMended(t *testing.T) {
	c := openCluster(t)
	topic := c.newSource()
	c.createAsReleased(topic)
	c.weir(0, "pause", topic)

	findings := c.weir(1, "doctor", topic)
	for _, name := range append(ownTopicsOf(topic), deadLettersOf(topic)) {
		testkit.Contains(t, findings, fmt.Sprintf("%q", name))
	}
	testkit.Contains(t, findings, "has 1 replica", "weir setup", "kafka-reassign-partitions")

	// A topic for dead letters may be the user's own, so setup prints the command for that.
	testkit.Contains(t, c.weir(0, "setup", topic), "--topic "+deadLettersOf(topic)+" --add-config min.insync.replicas=2")
	c.checkReplicatedAsSource(ownTopicsOf(topic)...)
	testkit.Wait(t, "doctor to find weir's own topics repaired", func() bool {
		doctor := harness.Weir(t, "doctor", "--topic", topic, "--group", topic)
		return doctor.Wait(t) == 0 && strings.Contains(doctor.Log.String(), "as many replicas")
	})

	control := harness.Open(t, harness.URL()).(broker.Controller).Control(topic, "")
	defer control.Close()
	mode, err := member.ModeOf(t.Context(), control)
	testkit.Must(t, err)
	testkit.Equal(t, "the stored command", mode, fleet.Pause)
}
