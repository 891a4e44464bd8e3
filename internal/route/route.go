// Package route passes each message to the first of several handlers whose expression is true of it.
//
// A Table is one handler to the Consumer, so a key's messages keep their order whichever routes they take.
package route

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/expr"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
)

var errNoMatch = errors.New("no route matches the message")

// A Route is an expression and a handler.
type Route struct {
	Name string
	When *expr.Expr // nil matches every message

	// Handle, Check and Load are the handler's. Table.NameOf needs none of them.
	Handle weir.Handler
	Check  func(context.Context) error
	Load   func() float64

	Log *slog.Logger // hears when the route goes down and comes back
}

// A Table is routes in the order in which they are tried.
type Table struct {
	routes   []Route
	guards   []outageGuard // one for each route
	breakers []breaker     // one for each route
	when     *expr.List
	attempts int
}

// NewTable returns a Table of routes, for a Consumer that gives a message so many attempts.
func NewTable(routes []Route, attempts int) *Table {
	exprs := make([]*expr.Expr, len(routes))
	for i := range routes {
		exprs[i] = routes[i].When
	}
	return &Table{
		routes: routes, guards: make([]outageGuard, len(routes)), breakers: make([]breaker, len(routes)),
		when: expr.NewList(exprs), attempts: attempts,
	}
}

// NameOf returns the name of a message's route.
func (t *Table) NameOf(m *weir.Message) (string, error) {
	i, err := t.pick(m)
	if err != nil {
		return "", err
	}
	return t.routes[i].Name, nil
}

// pick returns the index of a message's route. An expression that errs ends the search, since the message may belong to its route.
func (t *Table) pick(m *weir.Message) (int, error) {
	i, err := t.when.First(m)
	if err != nil {
		return 0, fmt.Errorf("cannot tell whether route %s matches: %w", t.routes[i].Name, err)
	}
	if i < 0 {
		return 0, errNoMatch
	}
	return i, nil
}

// Handle is a weir.Handler. A message that has no route is a permanent failure, so it can be replayed once it has one.
// An expression that errs is an ordinary failure, so that a typo in it holds the topic as an outage would.
func (t *Table) Handle(ctx context.Context, m *weir.Message) error {
	i, err := t.pick(m)
	if errors.Is(err, errNoMatch) {
		return weir.Permanent(&member.RoutingError{Err: err})
	}
	if err != nil {
		return &member.RoutingError{Err: err}
	}
	id := sched.RouteID(i + 1)
	if t.isDown(i) && !t.breakers[i].admits() {
		return &sched.RouteDownError{Route: id, All: t.allAreDown(), Err: t.errorOf(i, errNotCalled)}
	}
	err = t.errorOf(i, t.call(ctx, i, m))
	if err != nil && t.isDown(i) {
		return &sched.RouteDownError{Route: id, All: t.allAreDown(), Called: true, Err: err}
	}
	return err
}

// call passes a message to the handler of route i, and learns from the answer.
func (t *Table) call(ctx context.Context, i int, m *weir.Message) error {
	r := &t.routes[i]
	attempt := m.Attempt // the handler may change m
	err := r.Handle(ctx, m)
	switch changed := t.breakers[i].record(m, err); {
	case changed && err != nil:
		r.Log.Error("a route is down: its messages wait at no cost in attempts, and single ones probe it until it is back")
	case changed:
		r.Log.Info("a route that was down succeeds again")
	}
	return t.guards[i].judge(err, attempt == 1, attempt >= t.attempts)
}

// errorOf names route i in the error of an attempt, for people and for the member's report. It returns nil for nil.
func (t *Table) errorOf(i int, err error) error {
	r := &t.routes[i]
	if err == nil || len(t.routes) == 1 {
		return r.wrap(err)
	}
	return &member.RouteError{Route: r.Name, Err: r.wrap(err), IsDown: t.breakers[i].seemsDown}
}

// isDown reports whether route i is down. An only route never is, since the scheduler sees its outage by itself.
func (t *Table) isDown(i int) bool { return t.breakers[i].down.Load() && len(t.routes) > 1 }

// allAreDown reports whether every route is down.
func (t *Table) allAreDown() bool {
	for i := range t.routes {
		if !t.isDown(i) {
			return false
		}
	}
	return true
}

// Check fails while the handler of any route cannot be reached. It asks all at once, so that a slow one does not use up the others' time.
func (t *Table) Check(ctx context.Context) error {
	errs := make([]error, len(t.routes))
	var checks sync.WaitGroup
	for i, r := range t.routes {
		checks.Go(func() { errs[i] = r.wrap(r.Check(ctx)) })
	}
	checks.Wait()
	return errors.Join(errs...)
}

// Load is for weir.Config.Load. It returns that of the busiest handler, or -1 if none is known.
func (t *Table) Load() float64 {
	highest := -1.0
	for _, r := range t.routes {
		highest = max(highest, r.Load())
	}
	return highest
}

// wrap names the route in an error of its handler. It returns nil for nil.
func (r *Route) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("route %s: %w", r.Name, err)
}
