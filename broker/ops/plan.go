package ops

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/broker"
)

// A Planner is a Broker that can say what a subscription needs of it.
type Planner interface {
	// Plan does no I/O. members is how many may run at once, where each needs something of its own.
	Plan(sub *broker.Subscription, members int) Plan
}

// A Prober is a Broker that can find a missing right to publish, without publishing.
type Prober interface {
	// MayPublish wraps ErrDenied if it may not. Any other error says nothing of the right.
	MayPublish(ctx context.Context, destination string) error
}

// A Plan is all that a group uses at the broker.
type Plan struct {
	// Resources are in an order in which they can be created.
	Resources []Resource

	// Grant, if set, returns the broker's own commands that give a user the rights to resources, which may be of several plans.
	Grant func(user string, resources []Resource, rights func(*Resource) []string) [][]string

	// Shield, if set, returns those that keep the broker's general settings from deleting what weir stores.
	Shield func(resources []Resource) [][]string
}

// A Resource is a topic, queue, exchange, group or the like.
type Resource struct {
	Kind string `json:"kind"`
	Name string `json:"name"`

	// Role is empty where Names do not name it. Of is the topic or destination that it belongs to, if any.
	Role broker.Role `json:"role,omitempty"`
	Of   string      `json:"of,omitempty"`

	Uses     []broker.Use `json:"uses"`
	Settings []string     `json:"settings,omitempty"`

	// Member and Operator are the least rights, in the broker's words, once it exists. An
	// operator runs all commands but weir run, doctor, publish, drill and setup.
	Member   []string `json:"member,omitempty"`
	Operator []string `json:"operator,omitempty"`

	// Provide creates it unless it exists. For one that is not weir's, it only looks, or is nil.
	Provide func(context.Context) error `json:"-"`

	// Given says that it is not weir's to create.
	Given bool `json:"given"`
}

func (r *Resource) String() string { return r.Kind + " " + r.Name }

// Needs says what a member must be granted for a use, on one topic or with "" on all.
func (p Plan) Needs(use broker.Use, of string) string {
	var needs []string
	for _, r := range p.Resources {
		if slices.Contains(r.Uses, use) && len(r.Member) > 0 && (of == "" || r.Of == "" || r.Of == of) {
			needs = append(needs, strings.Join(r.Member, " and ")+" on "+r.String())
		}
	}
	return strings.Join(needs, ", ")
}

// Add passes over a resource that it has for the same role and owner, as when topics share their dead letters.
func (p *Plan) Add(resources ...Resource) {
	for _, r := range resources {
		i := slices.IndexFunc(p.Resources, func(has Resource) bool {
			return has.Kind == r.Kind && has.Name == r.Name && has.Role == r.Role && slices.Equal(has.Uses, r.Uses) && (has.Of == r.Of || r.Role == "")
		})
		if i < 0 {
			p.Resources = append(p.Resources, r)
		} else if p.Resources[i].Of != r.Of {
			p.Resources[i].Of = ""
		}
	}
}

// Provide goes on after a failure, unless something is missing that is given, whose name may be mistyped.
// done hears of each resource that has a Provide.
func (p Plan) Provide(ctx context.Context, done func(*Resource, error)) error {
	failures := 0
	for i := range p.Resources {
		r := &p.Resources[i]
		if r.Provide == nil {
			continue
		}
		err := r.Provide(ctx)
		if done(r, err); err != nil && (r.Given || ctx.Err() != nil) {
			return fmt.Errorf("stopped at %s: %w", r, err)
		} else if err != nil {
			failures++
		}
	}
	if failures > 0 {
		return fmt.Errorf("could not create %d of them", failures)
	}
	return nil
}
