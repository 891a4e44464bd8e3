package kafka_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func (tp *topic) with(s kafka.Settings, handler weir.Handler) weir.Config {
	cfg := tp.config(handler)
	cfg.Broker = openURL(tp.t, harness.URL(), kafka.WithSettings(s))
	return cfg
}

func awaitClaims(t *testing.T, want string, members ...*testkit.Member) {
	t.Helper()
	testkit.Wait(t, "the claims "+want, func() bool {
		var claims []int
		for _, m := range members {
			claims = append(claims, len(m.Stats().Claims))
		}
		return fmt.Sprint(claims) == want
	})
}

func TestAssignorIsNamedAndCanBeLeft(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 6)
	other := newClient(t, kgo.ConsumerGroup(tp.name), kgo.ConsumeTopics(tp.name), kgo.Balancers(kgo.RangeBalancer()), kgo.HeartbeatInterval(300*time.Millisecond))
	eager := testkit.Start(t, tp.with(kafka.Settings{Assignor: kafka.AssignorRange}, testkit.Succeed))
	awaitClaims(t, "[3]", eager)
	standard := testkit.Start(t, tp.config(testkit.Succeed))
	testkit.Wait(t, "the hint", func() bool { return standard.Log.Has("--assignor range") })
	testkit.Must(t, other.LeaveGroupContext(t.Context()))
	awaitClaims(t, "[3 3]", eager, standard)
	second := testkit.Start(t, tp.with(kafka.Settings{Assignor: kafka.AssignorRange}, testkit.Succeed))
	awaitClaims(t, "[2 2 2]", eager, standard, second)
	standard.Stop()
	awaitClaims(t, "[3 3]", eager, second)
}

func TestStaticMemberComesBackWithoutARebalance(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 4)
	static := func(id string) weir.Config {
		cfg := tp.with(kafka.Settings{InstanceID: id, ClientID: "billing", Rack: "a"}, testkit.Succeed)
		cfg.SessionTimeout = time.Minute
		return cfg
	}
	stays := testkit.Start(t, static("stays"))
	awaitClaims(t, "[4]", stays)
	goes := testkit.Start(t, static("goes"))
	awaitClaims(t, "[2 2]", stays, goes)
	before := stays.Stats().Rebalances
	goes.Stop()
	back := testkit.Start(t, static("goes"))
	awaitClaims(t, "[2 2]", stays, back)
	testkit.Equal(t, "the other member's rebalances", stays.Stats().Rebalances, before)
	for p := range int32(4) {
		tp.produce(tp.records(p, "a", 0, 1)...)
		tp.awaitCommit(p, 1)
	}

	// One that was drained inherits nothing, and asks again.
	control := tp.broker.(broker.Controller).Control(tp.name, "")
	defer control.Close()
	_, err := fleet.Send(t.Context(), control, fleet.Command{Mode: fleet.Drain, Member: back.Stats().Fleet.ID})
	testkit.Must(t, err)
	awaitClaims(t, "[4 0]", stays, back)
	back.Stop()
	cfg := static("goes")
	cfg.Logger = slog.New(slog.NewTextHandler(testkit.NewLog(t), nil))
	third, err := weir.New(cfg)
	testkit.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- third.Run(ctx) }()
	awaitClaims(t, "[2 2]", stays, &testkit.Member{Consumer: third})

	twin := testkit.Start(t, static("goes"))
	testkit.Contains(t, fmt.Sprint(<-ended), "give each its own")
	awaitClaims(t, "[2 2]", stays, twin)
}
