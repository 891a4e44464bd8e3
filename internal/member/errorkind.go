package member

import "errors"

// An ErrorKind classifies an error in a Report. A Report travels as JSON, which keeps an error's
// text and loses its type, so readers decide by the kind and only show the text.
//
// The kind is empty for any other error, and in the Report of a member whose version sends no kinds.
type ErrorKind string

// The kinds of error that readers of a Report tell apart.
const (
	Connecting   ErrorKind = "connecting"    // ErrConnecting
	HandlerAway  ErrorKind = "handler-away"  // ErrHandlerAway
	NeverReplied ErrorKind = "never-replied" // ErrNeverReplied
	Routing      ErrorKind = "routing"       // a RoutingError
)

var (
	// ErrConnecting is why a member cannot consume before the broker has first answered it.
	ErrConnecting = errors.New("connecting to the broker")

	// ErrHandlerAway is wrapped by the error of an attempt that did not reach the handler's service.
	// Users know it as handler.ErrAway.
	ErrHandlerAway = errors.New("the handler is away")

	// ErrNeverReplied is wrapped by the error of an attempt that has timed out, where no worker of the program has ever replied.
	ErrNeverReplied = errors.New("the program has never replied")
)

// Classified returns e with the kind and the route of err, which it describes.
func (e LastError) Classified(err error) LastError {
	e.Kind = KindOf(err)
	if route := RouteOf(err); route != nil {
		e.Route = route.Route
	}
	return e
}

// KindOf returns the kind of err.
func KindOf(err error) ErrorKind {
	// A handler's error is the user's code, and its Is or Unwrap may panic. It then has no kind.
	defer func() { _ = recover() }()
	_, isRouting := errors.AsType[*RoutingError](err)
	switch {
	case isRouting:
		return Routing
	case errors.Is(err, ErrConnecting):
		return Connecting
	case errors.Is(err, ErrHandlerAway):
		return HandlerAway
	case errors.Is(err, ErrNeverReplied):
		return NeverReplied
	default:
		return ""
	}
}
