package keys_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/ops/keys"
	"github.com/weir/weir/internal/ops/skip"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

var steps = []string{"created", "paid", "shipped"}

// holdPayment starts a member that merges the steps, and has it hold the key b2 at its message on paid.
func (s *shop) holdPayment() *testkit.Member {
	s.broker = memory.New(steps...)
	s.cfg.Broker = s.broker
	s.cfg.Topics = steps
	s.cfg.Order = weir.OrderKeyAcrossTopics
	for i, body := range []string{"new", "bad", "sent"} {
		testkit.Must(s, s.broker.Publish(s.Context(), steps[i], []broker.Message{{Key: []byte("b2"), Value: []byte(body)}}))
		time.Sleep(time.Second)
	}
	return s.start()
}

// narrowTo returns the tools of a caller who names one topic.
func (s *shop) narrowTo(topic string) (*status.Monitor, *keys.Client) {
	monitor := status.Open(status.Target{Broker: s.broker, Group: "billing", Topics: []string{topic}})
	s.Cleanup(monitor.Close)
	c, err := keys.Open(s.Context(), monitor)
	testkit.Must(s, err)
	return monitor, c
}

func TestAnyMergedTopicFindsTheKeyWithItsOwnTopic(t *testing.T) {
	for _, topic := range steps {
		for _, noParking := range []bool{false, true} {
			inShop(t, func(s *shop) {
				s.cfg.NoParking = noParking
				s.holdPayment()
				monitor, c := s.narrowTo(topic)

				group, err := monitor.Look(s.Context())
				testkit.Must(s, err)
				testkit.Contains(s, group.Summary, "key b2 on partition 0 of paid ")
				testkit.Contains(s, group.Text(), "across created, paid, shipped, so --topic stands for all")
				_, line, err := skip.Find(s.Context(), monitor.Look, skip.Selector{Key: new("b2"), Partition: skip.Any, Offset: skip.Any, Topics: monitor.Topics})
				testkit.Must(s, err)
				testkit.Contains(s, line, "offset 0: key b2 on partition 0 of paid ")

				l, err := c.List(s.Context(), keys.Filter{Topic: topic}, 10)
				testkit.Must(s, err)
				testkit.Equal(s, "keys", l.Count, 1)
				testkit.Equal(s, "its topic", l.Keys[0].ShownTopic(), "paid")

				s.mend()
				p, err := c.Preview(s.Context(), keys.Request{Action: fleet.RetryFirst, Filter: keys.Filter{Error: "cannot take"}})
				testkit.Must(s, err)
				s.apply(p)
				settle()
				testkit.Equal(s, "handled", s.doneBodies(), "new bad sent")
			})
		}
	}
}

func TestAnOffsetIsSkippedOnlyOnItsOwnTopic(t *testing.T) {
	inShop(t, func(s *shop) {
		s.holdPayment()
		for topic, want := range map[string]string{"paid": "<nil>", "created": "no stuck message matches"} {
			monitor, _ := s.narrowTo(topic)
			_, _, err := skip.Find(s.Context(), monitor.Look, skip.Selector{Partition: 0, Offset: 0, Topics: monitor.Topics})
			testkit.Contains(s, fmt.Sprint(err), want)
		}
	})
}

func TestWithNoMemberAMergedKeyStillHasItsOwnTopic(t *testing.T) {
	inShop(t, func(s *shop) {
		s.holdPayment().Stop()
		time.Sleep(time.Hour)
		l := s.list(keys.Filter{}, 10)
		testkit.Equal(s, "keys", l.Count, 1)
		testkit.Equal(s, "in the list", l.Keys[0].ShownTopic(), "paid")
		d, err := s.client().Show(s.Context(), one("b2"), 1)
		testkit.Must(s, err)
		testkit.Equal(s, "when shown", d.ShownTopic(), "paid")

		_, c := s.narrowTo("paid")
		l, err = c.List(s.Context(), keys.Filter{}, 10)
		testkit.Must(s, err)
		testkit.Contains(s, text(l.Partial), "leave --topic out")
	})
}

func TestDeadLettersAreOfTheNamedTopicAlone(t *testing.T) {
	inShop(t, func(s *shop) {
		s.holdPayment()
		monitor, _ := s.narrowTo("paid")
		topics, err := monitor.DeadLetterSources(s.Context())
		testkit.Must(s, err)
		testkit.Equal(s, "the topics whose dead letters a command would purge", len(topics), 1)
	})
}
