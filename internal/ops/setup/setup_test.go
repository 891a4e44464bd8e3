package setup

import (
	"context"
	"fmt"
	"testing"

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
	plans := Merge([]Need{{"one", planOf("a", "shared")}, {"two", planOf("shared")}, {"one", planOf("shared", "b")}}, Users{Member: "app", Operator: "ops"})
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
