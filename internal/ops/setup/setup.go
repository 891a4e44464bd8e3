// Package setup is "weir setup": it merges what several subscriptions need of their brokers, and creates it.
package setup

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// callTimeout limits each step at the broker.
const callTimeout = 30 * time.Second

// A Need is what one subscription needs of its broker.
type Need struct {
	Broker string // its URL, with no secret
	Plan   ops.Plan

	// IAMCluster is the ARN of an MSK cluster at which the subscription logs in with IAM, and otherwise empty.
	IAMCluster string
}

// Users are the names to put into the commands that grant permissions.
type Users struct {
	Member   string // runs weir run
	Operator string // runs the commands for who is on call
}

// A BrokerPlan is what all subscriptions need of one broker. It is the JSON of weir setup.
type BrokerPlan struct {
	Broker    string         `json:"broker"`
	Resources []ops.Resource `json:"resources"`

	// These are commands of the broker's own tools, as lists of words. The first two grant permissions.
	// ExemptFromPolicies keeps the broker's general policies from expiring or dropping dead letters.
	GrantMember        [][]string `json:"grant_member,omitempty"`
	GrantOperator      [][]string `json:"grant_operator,omitempty"`
	ExemptFromPolicies [][]string `json:"shield,omitempty"`

	// With IAM on Amazon MSK, these take the place of the commands that grant permissions.
	MemberPolicy   *Policy `json:"member_policy,omitempty"`
	OperatorPolicy *Policy `json:"operator_policy,omitempty"`
}

// Merge returns one plan for each broker, in the order of needs. A resource that subscriptions share is in it once.
func Merge(needs []Need, users Users) []*BrokerPlan {
	var merged []Need
	for _, need := range needs {
		i := slices.IndexFunc(merged, func(other Need) bool { return other.Broker == need.Broker })
		if i < 0 {
			merged = append(merged, need)
		} else {
			merged[i].Plan.Add(need.Plan.Resources...)
		}
	}

	var plans []*BrokerPlan
	for _, need := range merged {
		p := &BrokerPlan{Broker: need.Broker, Resources: need.Plan.Resources}
		if need.IAMCluster != "" {
			p.MemberPolicy = policyOf(need.IAMCluster, p.Resources, ofMember)
			p.OperatorPolicy = policyOf(need.IAMCluster, p.Resources, ofOperator)
		} else if grant := need.Plan.Grant; grant != nil {
			p.GrantMember = grant(users.Member, p.Resources, ofMember)
			p.GrantOperator = grant(users.Operator, p.Resources, ofOperator)
		}
		if exempt := need.Plan.Shield; exempt != nil {
			p.ExemptFromPolicies = exempt(p.Resources)
		}
		plans = append(plans, p)
	}
	return plans
}

func ofMember(r *ops.Resource) []string   { return r.Member }
func ofOperator(r *ops.Resource) []string { return r.Operator }

// Create creates the resources that are missing, and tells done how each went. Each has a time limit of its own.
func (p *BrokerPlan) Create(ctx context.Context, done func(*ops.Resource, error)) error {
	plan := ops.Plan{Resources: slices.Clone(p.Resources)}
	for i, r := range p.Resources {
		if r.Provide == nil {
			continue
		}
		plan.Resources[i].Provide = func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			return r.Provide(ctx)
		}
	}
	return plan.Provide(ctx, done)
}

// CheckStores returns the doctor's warnings and problems about a subscription's dead-letter destinations, and about the
// settings of the parking logs in its plan. Create leaves what existed as it is, so that may still expire its messages.
func CheckStores(ctx context.Context, cfg *weir.Config, plan *ops.Plan) (ops.Findings, error) {
	diagnoser, ok := cfg.Broker.(ops.Diagnoser)
	if !ok {
		return nil, nil
	}
	target := ops.Target{Group: cfg.Group, Timeout: weir.DefaultTimeout}
	for _, topic := range cfg.Topics {
		target.Topics = append(target.Topics, broker.Topic{Name: topic, DeadLetter: cfg.Broker.Traits().DeadLettersOf(topic, cfg.Group, cfg.DeadLetter)})
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := addPattern(ctx, cfg, &target); err != nil {
		return nil, err
	}
	findings, err := diagnoser.Diagnose(ctx, target)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(findings, func(f ops.Finding) bool {
		isOfStore := f.Check == ops.CheckDeadLetters || isOfParkingLog(f, plan)
		return !isOfStore || f.Level == ops.OK || f.Level == ops.Unknown
	}), nil
}

// addPattern adds a subscription's pattern to a target, if it has one, with one of its topics. They all have the same stores.
func addPattern(ctx context.Context, cfg *weir.Config, target *ops.Target) (err error) {
	lister, lists := cfg.Broker.(broker.TopicLister)
	if cfg.TopicPattern == "" || !lists {
		return nil
	}
	traits := cfg.Broker.Traits()
	if target.Pattern, err = traits.NewPattern(cfg.TopicPattern, cfg.Group, cfg.DeadLetter); err != nil {
		return err
	}
	topics, err := target.Pattern.List(ctx, lister)
	if len(topics) > 0 {
		target.Topics = []broker.Topic{{Name: topics[0], DeadLetter: traits.DeadLettersOf(topics[0], cfg.Group, target.Pattern.DeadLetter)}}
	}
	return err
}

// isOfParkingLog reports whether a finding is about the settings of one of a plan's parking logs. Drivers quote the names.
func isOfParkingLog(f ops.Finding, plan *ops.Plan) bool {
	isOfSettings := f.Check == ops.CheckSettings || f.Check == ops.CheckRetention
	return isOfSettings && slices.ContainsFunc(plan.Resources, func(r ops.Resource) bool {
		return r.Role == broker.RoleParked && strings.Contains(f.Text, strconv.Quote(r.Name))
	})
}
