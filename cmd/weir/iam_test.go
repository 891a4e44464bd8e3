package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/weir/weir/internal/ops/setup"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestSetupPrintsIAMPolicies(t *testing.T) {
	const args = "setup --broker kafka://127.0.0.1:1?sasl=aws-msk-iam --topic orders --group billing"
	const account = "arn:aws:kafka:eu-west-1:111122223333:"
	_, out := call(ended(), "", args+" --json --cluster-arn "+account+"cluster/shop/1-2")
	var printed struct{ Brokers []setup.BrokerPlan }
	testkit.Must(t, json.Unmarshal([]byte(out), &printed))
	summary := func(p *setup.Policy) (text string) {
		for _, s := range p.Statement {
			text += strings.Join(s.Action, " ") + " on " + strings.Join(s.Resource, " ") + "\n"
		}
		return strings.NewReplacer("kafka-cluster:", "", account, "", "/shop/1-2", "").Replace(text)
	}
	testkit.Equal(t, "a member's policy", summary(printed.Brokers[0].MemberPolicy), `Connect WriteDataIdempotently on cluster
AlterGroup DescribeGroup on group/billing
DescribeTopic ReadData on topic/orders topic/orders.billing.retry topic/billing.weir.commands
DescribeTopic WriteData on topic/orders.billing.dlq
DeleteTopic DescribeTopic ReadData WriteData on topic/orders.billing.parked
DescribeTopic ReadData WriteData on topic/billing.weir.heartbeats
`)
	testkit.Contains(t, summary(printed.Brokers[0].OperatorPolicy), "AlterTransactionalId DescribeTransactionalId on transactional-id/orders.billing.dlq")

	for pattern, topics := range map[string]string{"tenant-[0-9]+": "topic/tenant-* ", ".+-orders": "topic/* "} {
		_, out = call(ended(), "", strings.Replace(args, "--topic orders", "--topic-pattern "+pattern, 1)+" --json --cluster-arn "+account+"cluster/shop/1-2")
		testkit.Must(t, json.Unmarshal([]byte(out), &printed))
		testkit.Contains(t, summary(printed.Brokers[0].MemberPolicy), "DescribeTopic ReadData on "+topics, "AlterTopic DeleteTopic DescribeTopic ReadData WriteData on topic/billing.weir.parked")
	}

	_, out = call(ended(), "", args+" --print")
	testkit.Contains(t, out, `"arn:aws:kafka:REGION:ACCOUNT:topic/NAME/UUID/orders"`)
	testkit.Equal(t, "it has ACLs, which MSK would ignore", strings.Contains(out, "kafka-acls"), false)
	_, out = call(ended(), "", args+"* --dead-letter failed --print")
	testkit.Contains(t, out, `group/NAME/UUID/billing${*}"`)
	_, out = call(ended(), "", args+" --print --cluster-arn shop")
	testkit.Contains(t, out, "does not look like arn:aws:kafka:")
}
