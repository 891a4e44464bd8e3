package config

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
)

// CheckConflicts refuses subscriptions that would take each other's messages, lease or replays.
// Resolve or Plan must have succeeded for each.
func CheckConflicts(subscriptions []*Subscription) error {
	type firstUse struct {
		subscription *Subscription
		purpose      string
	}
	type place struct{ server, resource string }
	first := map[place]firstUse{}
	var errs []error
	for _, s := range subscriptions {
		if err := s.checkOverlap(subscriptions); err != nil && len(errs) < maxErrors {
			errs = append(errs, err)
		}
		for _, use := range s.uses() {
			at := place{brokerurl.Describe(use.url), use.resource}
			earlier, taken := first[at]
			if !taken {
				first[at] = firstUse{s, use.purpose}
				continue
			}
			mayShare := earlier.subscription == s || use.purpose != "" && use.purpose == earlier.purpose
			if !mayShare && len(errs) < maxErrors {
				errs = append(errs, fmt.Errorf("the subscriptions %s and %s would both have %s; %s", earlier.subscription.Name, s.Name, use.resource, use.fix))
			}
		}
	}
	return errors.Join(errs...)
}

// checkOverlap refuses a pattern whose group another subscription has too. Which topics they would share is not known beforehand.
func (s *Subscription) checkOverlap(all []*Subscription) error {
	for _, other := range all {
		isSameGroup := other != s && other.Consumer.Group == s.Consumer.Group && brokerurl.Describe(other.Broker.URL) == brokerurl.Describe(s.Broker.URL)
		if s.Consumer.TopicPattern != "" && isSameGroup {
			return fmt.Errorf("the subscriptions %s and %s are both in group %s, and %s has a topic pattern; give each its own group",
				s.Name, other.Name, plain.Name(s.Consumer.Group), s.Name)
		}
	}
	return nil
}

// A use is something at a broker or a store that a subscription needs.
type use struct {
	url      string
	resource string // in words, such as "queue orders"
	purpose  string // two subscriptions may share a resource for the same purpose; "" shares with none
	fix      string // what to do about a conflict
}

func (s *Subscription) uses() (uses []use) {
	cfg := &s.Consumer
	url := s.Broker.URL
	traits := cfg.Broker.Traits()
	inGroup := " in group " + plain.Name(cfg.Group)
	for _, topic := range cfg.Topics {
		if traits.Log {
			uses = append(uses, use{url: url, resource: "topic " + plain.Name(topic) + inGroup, fix: "each would get only some of its messages, so give each its own group"})
		} else if !cfg.CanaryFleet {
			uses = append(uses, use{url: url, resource: "queue " + plain.Name(topic), fix: "each would get only some of its messages, so give each its own queue"})
		}
	}
	if id := s.Broker.kafka.InstanceID; id != "" {
		uses = append(uses, use{url: url, resource: "the instance id " + id + inGroup, fix: "give each its own"})
	}
	if s.Lease.URL != "" {
		uses = append(uses, use{url: s.Lease.URL, resource: "the lease " + plain.Name(s.leaseName()), fix: "only one could lead, so give each its own name"})
	}

	// weir's own names never collide, but --rename can give two subscriptions the same one.
	plan, _ := cfg.Plan(1) // The settings have been checked, so this cannot fail.
	for _, r := range plan.Resources {
		if traits.Names[r.Role] == "" || r.Kind == "exchange" || r.Role == broker.RoleCollector {
			continue
		}
		purpose := string(r.Role) + " " + r.Of
		belongsToGroup := r.Of == "" || traits.Log && slices.Contains(cfg.Topics, r.Of)
		if belongsToGroup {
			purpose += " " + cfg.Group
		}
		uses = append(uses, use{url: url, resource: r.String(), purpose: purpose, fix: "put {group} or {topic} into the name for " + string(r.Role)})
	}
	return uses
}
