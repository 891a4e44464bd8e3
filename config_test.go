package weir_test

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestConfigReportsEveryProblem(t *testing.T) {
	_, err := weir.New(weir.Config{
		Broker: memory.New(), Topics: []string{"a", "a", "", "b"}, DeadLetter: "b",
		Concurrency: -1, Order: "fifo", Rate: -1, Timeout: -time.Second,
	})
	testkit.Contains(t, fmt.Sprint(err), "Config.Concurrency is -1", "Config.Timeout", "Config.Handler", `"fifo"`, "Config.Rate",
		"Config.Group is missing", `"a" twice`, "needs a name", "also consumed")
	_, err = weir.New(weir.Config{Handler: testkit.Succeed, BatchSize: 5})
	testkit.Contains(t, fmt.Sprint(err), "Config.Broker is missing", "needs a BatchHandler")
}

func TestBatchSettings(t *testing.T) {
	cfg := weir.Config{Broker: memory.New("t"), Topics: []string{"t"}, Group: "g", BatchHandler: func(context.Context, []*weir.Message) error { return nil }}
	resolved, err := cfg.Resolve()
	testkit.Must(t, err)
	testkit.Equal(t, "the defaults", fmt.Sprint(resolved.BatchSize, resolved.BatchBytes, resolved.BatchWait, resolved.BatchPerKey), "100 1000000 0s 1")

	for want, change := range map[string]func(*weir.Config){
		"BatchWait is 1h0m0s":            func(c *weir.Config) { c.BatchWait = time.Hour },
		"BatchBytes is -1":               func(c *weir.Config) { c.BatchBytes = -1 },
		"BatchPerKey has no meaning":     func(c *weir.Config) { c.BatchPerKey, c.Order = 2, weir.OrderNone },
		"BatchWait needs a BatchHandler": func(c *weir.Config) { c.Handler, c.BatchHandler, c.BatchWait = testkit.Succeed, nil, time.Second },
	} {
		wrong := cfg
		change(&wrong)
		_, err := weir.New(wrong)
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}

func TestMemberSettings(t *testing.T) {
	cfg := weir.Config{Broker: memory.New("t"), Topics: []string{"t"}, Group: "g", Handler: testkit.Succeed, Env: "prod", Service: "billing"}
	c, err := weir.New(cfg)
	testkit.Must(t, err)
	if id := c.Stats().Fleet.ID; !regexp.MustCompile(`^prod-billing-[0-9a-f]{12}$`).MatchString(id) {
		t.Errorf("the id is %q", id)
	}
	cfg.Network = weir.NetworkWAN
	wan, err := cfg.Resolve()
	testkit.Must(t, err)
	testkit.Equal(t, "timeouts", fmt.Sprint(wan.SessionTimeout, wan.HeartbeatInterval, wan.GhostAfter), "30s 5s 15s")

	for want, change := range map[string]func(*weir.Config){
		"before it has missed 3":  func(c *weir.Config) { c.SessionTimeout, c.HeartbeatInterval = 6*time.Second, 3*time.Second },
		"use at least 15s":        func(c *weir.Config) { c.GhostAfter = 5 * time.Second },
		"use lan or wan":          func(c *weir.Config) { c.Network = "moon" },
		"Config.Env":              func(c *weir.Config) { c.Env = "eu.west" },
		"Config.Weight":           func(c *weir.Config) { c.Weight = math.NaN() },
		"Config.GroupRate is -1":  func(c *weir.Config) { c.GroupRate = -1 },
		"Config.GroupRate is NaN": func(c *weir.Config) { c.GroupRate = math.NaN() },
		"needs heartbeats":        func(c *weir.Config) { c.Broker, c.GroupRate = struct{ broker.Broker }{c.Broker}, 50 },
		"the same kind":           func(c *weir.Config) { c.Canary = &weir.Canary{} },
		"use 0 to 100":            func(c *weir.Config) { c.Canary = &weir.Canary{Handler: testkit.Succeed, Percent: 101} },
	} {
		wrong := cfg
		change(&wrong)
		_, err := weir.New(wrong)
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}
