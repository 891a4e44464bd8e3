package setup

import (
	"context"
	"fmt"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
)

func planOf(topics ...string) (p ops.Plan) {
	for _, name := range topics {
		p.Add(ops.Resource{Kind: "topic", Name: name, Member: []string{"read"}, Operator: []string{"describe"}})
	}
	p.Grant = func(user string, resources []ops.Resource, permissions func(*ops.Resource) []string) (commands [][]string) {
		for _, r := range resources {
			commands = append(commands, append([]string{user, r.Name}, permissions(&r)...))
		}
		return commands
	}
	return p
}

func TestMergeGrantsEachResourceOfABrokerOnce(t *testing.T) {
	plans := Merge([]Need{{Broker: "one", Plan: planOf("a", "shared")}, {Broker: "two", Plan: planOf("shared")}, {Broker: "one", Plan: planOf("shared", "b")}}, Users{Member: "app", Operator: "ops"})
	testkit.Equal(t, "brokers", len(plans), 2)
	testkit.Equal(t, "the first", fmt.Sprint(plans[0].Broker, plans[0].GrantMember), "one[[app a read] [app shared read] [app b read]]")
	testkit.Equal(t, "the second", fmt.Sprint(plans[1].Broker, plans[1].GrantOperator), "two[[ops shared describe]]")
}

func TestCreateLimitsTheTimeOfEachResource(t *testing.T) {
	limited := 0
	provide := func(ctx context.Context) error {
		if _, ok := ctx.Deadline(); ok {
			limited++
		}
		return nil
	}
	plan := BrokerPlan{Resources: []ops.Resource{{Name: "a", Provide: provide}, {Name: "needs no creating"}, {Name: "b", Provide: provide}}}
	created := ""
	testkit.Must(t, plan.Create(t.Context(), func(r *ops.Resource, _ error) { created += r.Name }))
	testkit.Equal(t, "created", created, "ab")
	testkit.Equal(t, "calls with a deadline", limited, 2)
}

// A diagnosed broker has findings to give.
type diagnosed struct {
	broker.Broker
	findings ops.Findings
}

func (b diagnosed) Diagnose(context.Context, ops.Target) (ops.Findings, error) {
	return b.findings, nil
}

func TestCheckStoresKeepsWhatMayLoseDeadLettersOrParkedMessages(t *testing.T) {
	b := diagnosed{Broker: memory.New()}
	b.findings.Add(ops.CheckDeadLetters, ops.Warning, `"t.dlq" expires`, "")
	b.findings.Add(ops.CheckRetention, ops.Problem, `"t.parked" expires`, "")
	b.findings.Add(ops.CheckRetention, ops.Warning, `"t" expires`, "")
	b.findings.Add(ops.CheckPermissions, ops.Warning, `this user may not read "t.parked"`, "")
	b.findings.Add(ops.CheckSettings, ops.OK, `"t.parked" is well`, "")
	plan := ops.Plan{Resources: []ops.Resource{{Name: "t"}, {Name: "t.parked", Role: broker.RoleParked}}}
	findings, err := CheckStores(t.Context(), &weir.Config{Broker: b, Group: "g", Topics: []string{"t"}}, &plan)
	testkit.Must(t, err)
	testkit.Equal(t, "findings", fmt.Sprint(findings), `[{dead-letters warning "t.dlq" expires } {retention problem "t.parked" expires }]`)
}
