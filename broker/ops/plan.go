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
	// Plan lists what sub uses at the broker, without any I/O. members is how many members may run at
	// once, for brokers on which each needs a queue of its own.
	Plan(sub *broker.Subscription, members int) Plan
}

// A Prober is a Broker that can check the permission to publish, without publishing.
type Prober interface {
	// MayPublish returns an error that wraps broker.ErrDenied if the permission is missing. Any other
	// error says nothing about the permission.
	MayPublish(ctx context.Context, destination string) error
}

// A Plan is all that a group uses at the broker.
type Plan struct {
	// Resources are in an order in which they can be created.
	Resources []Resource

	// Grant, if set, returns the broker's own commands that give a user permissions on resources.
	// The resources may come from several plans.
	Grant func(user string, resources []Resource, permissions func(*Resource) []string) [][]string

	// Shield, if set, returns the broker's own commands that exempt resources from policies which
	// would delete what weir stores.
	Shield func(resources []Resource) [][]string
}

// A Resource is a topic, queue, exchange, group or the like.
type Resource struct {
	Kind string `json:"kind"`
	Name string `json:"name"`

	// Role is empty for a resource that Names cannot rename. Of is the topic or destination that it belongs to, if any.
	Role broker.Role `json:"role,omitempty"`
	Of   string      `json:"of,omitempty"`

	Uses     []broker.Use `json:"uses"`
	Settings []string     `json:"settings,omitempty"`

	// Member and Operator are the least permissions, in the broker's words, once it exists. An
	// operator runs all commands but weir run, doctor, publish, drill and setup.
	Member   []string `json:"member,omitempty"`
	Operator []string `json:"operator,omitempty"`

	// Provide creates the resource unless it exists. For a Given one it only checks that it exists, or is nil.
	Provide func(context.Context) error `json:"-"`

	// Given says that the user provides the resource, and weir never creates it.
	Given bool `json:"given"`
}

func (r *Resource) String() string { return r.Kind + " " + r.Name }

// Needs lists the permissions that a member needs for a use. of narrows that to one topic, unless it is empty.
func (p Plan) Needs(use broker.Use, of string) string {
	var needs []string
	for _, r := range p.Resources {
		if slices.Contains(r.Uses, use) && len(r.Member) > 0 && (of == "" || r.Of == "" || r.Of == of) {
			needs = append(needs, strings.Join(r.Member, " and ")+" on "+r.String())
		}
	}
	return strings.Join(needs, ", ")
}

// Add appends resources. It skips one that the plan has already for the same role and owner, as when topics
// share a dead-letter destination.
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

// Provide creates the resources in order, and tells done the result for each. It goes on after a failure,
// unless a Given resource is missing, since that name may be mistyped.
func (p Plan) Provide(ctx context.Context, done func(*Resource, error)) error {
	failures := 0
	for i := range p.Resources {
		r := &p.Resources[i]
		if r.Provide == nil {
			continue
		}
		err := r.Provide(ctx)
		done(r, err)
		if err != nil && (r.Given || ctx.Err() != nil) {
			return fmt.Errorf("stopped at %s: %w", r, err)
		}
		if err != nil {
			failures++
		}
	}
	if failures > 0 {
		return fmt.Errorf("could not create %d of them", failures)
	}
	return nil
}
