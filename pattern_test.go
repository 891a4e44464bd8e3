package weir_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/weirtest"
)

// unlisted is a broker that cannot list its topics.
type unlisted struct{ broker.Broker }

func TestPatternSettingsAreChecked(t *testing.T) {
	for want, cfg := range map[string]weir.Config{
		"Config.TopicPattern is `*`, which is not a regular expression":  {TopicPattern: "*"},
		"Config.TopicPattern cannot go with named topics":                {TopicPattern: "a.*", Topics: []string{"b"}},
		"begins or ends with a space":                                    {TopicPattern: "a.* "},
		"can list its topics, which memory cannot":                       {TopicPattern: "a.*", Broker: unlisted{memory.New()}},
		"Config.DeadLetter would be the topic that is consumed":          {TopicPattern: "a.*", DeadLetter: "{topic}"},
		`Config.DeadLetter would be "{tenant}.failed"; its placeholders`: {TopicPattern: "a.*", DeadLetter: "{tenant}.failed"},
	} {
		if cfg.Broker == nil {
			cfg.Broker = memory.New()
		}
		cfg.Group = "g"
		cfg.Handler = testkit.Succeed
		_, err := weir.New(cfg)
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}

func TestTopicsOfPatternTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New("tenant-small")
		flood, _ := testkit.Events(200, 10)
		few, _ := testkit.Events(10, 5)
		testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "tenant-large", Partitions: 16}))
		testkit.Must(t, b.Publish(t.Context(), "tenant-large", flood), b.Publish(t.Context(), "tenant-small", few))
		var inbox testkit.Inbox
		testkit.Start(t, weir.Config{Broker: b, TopicPattern: "tenant-.*", Group: "g", Concurrency: 1, Handler: func(ctx context.Context, m *weir.Message) error {
			time.Sleep(time.Millisecond)
			return inbox.Handle(ctx, m)
		}})
		// A topic misses a turn while it fetches. If partitions took turns, the small one would have one in 17.
		first := inbox.Await(t, len(flood)+len(few))[:3*len(few)]
		small := slices.DeleteFunc(first, func(m *weir.Message) bool { return m.Topic != "tenant-small" })
		testkit.Equal(t, "the small tenant's messages among the first", len(small), len(few))
	})
}

func TestOutageCostsPatternNoLetterForEachTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New()
		for i := range 50 {
			topic := fmt.Sprint("tenant-", i)
			testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: topic}), b.Publish(t.Context(), topic, []broker.Message{testkit.Event("k", 0)}))
		}
		back := time.Now().Add(10 * time.Minute)
		m := testkit.Start(t, weir.Config{Broker: b, TopicPattern: "tenant-.*", Group: "g", Handler: func(context.Context, *weir.Message) error {
			if time.Now().Before(back) {
				return errors.New("the database is away")
			}
			return nil
		}})
		time.Sleep(12 * time.Minute)
		testkit.Equal(t, "done, and dead letters", fmt.Sprint(m.Count(weir.OutcomeDone), m.DeadLetters()), "50 0")
	})
}

func TestWeirtestTakesPattern(t *testing.T) {
	var inbox testkit.Inbox
	weirtest.Run(t, weir.Config{TopicPattern: "tenant-.*", Handler: inbox.Handle}, weirtest.On("tenant-a", testkit.Event("k", 0)))
	testkit.Equal(t, "the topic", inbox.Messages()[0].Topic, "tenant-a")
}

func TestGlobGetsHint(t *testing.T) {
	for expr, hint := range map[string]string{"tenant-*": "tenant-.*", "eu.t-*-in": `eu\.t-.*-in`, "tenant-.*": "", `t-\d*`: "", "(ab)*": ""} {
		synctest.Test(t, func(t *testing.T) {
			m := testkit.Start(t, weir.Config{Broker: memory.New(), TopicPattern: expr, Group: "g", Handler: testkit.Succeed})
			testkit.Wait(t, "word that nothing matches", func() bool { return errors.Is(m.Ready(), broker.ErrNoMatch) })
			_, got, _ := strings.Cut(m.Ready().Error(), "you may mean ")
			testkit.Equal(t, "the hint for "+expr, got, hint)
		})
	}
}
