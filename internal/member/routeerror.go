package member

import "errors"

// A RouteError is the error of an attempt that one of a subscription's several routes has made.
type RouteError struct {
	Route string
	Err   error

	// IsDown reports whether the route fails every message now. It does not block.
	IsDown func() bool
}

func (e *RouteError) Error() string { return e.Err.Error() }
func (e *RouteError) Unwrap() error { return e.Err }

// A RoutingError says that the routes' expressions have chosen no handler for a message, so none was called.
type RoutingError struct{ Err error }

func (e *RoutingError) Error() string { return e.Err.Error() }
func (e *RoutingError) Unwrap() error { return e.Err }

// RouteOf returns the RouteError in err, or nil.
func RouteOf(err error) *RouteError {
	defer func() { _ = recover() }() // as in KindOf
	route, _ := errors.AsType[*RouteError](err)
	return route
}
