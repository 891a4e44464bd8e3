package broker

import (
	"context"
	"errors"
)

// ErrRejected is wrapped by the error of a Publish that a working broker has answered with a no for a message, as it
// does when the message is too large or its queue is full.
var ErrRejected = errors.New("the broker rejects a message")

// IsRefusal reports whether the error of a Publish is about a message or its destination. Any other
// error is about the broker, which may be away, or about the login.
func IsRefusal(err error) bool {
	return errors.Is(err, ErrRejected) || errors.Is(err, ErrNoDestination) || errors.Is(err, ErrDenied)
}

// A PartialError is the error of a Publish that knows which of its messages the broker has confirmed.
type PartialError struct {
	Err error

	// Confirmed has an entry for each of the first messages. The rest are not confirmed.
	Confirmed []bool

	// Exact says that each false entry is a message which has failed with Err itself. Otherwise
	// it may only have shared a batch with such a message.
	Exact bool
}

func (e *PartialError) Error() string { return e.Err.Error() }
func (e *PartialError) Unwrap() error { return e.Err }

// FailedAfter returns err as the error of a Publish whose first n messages are confirmed. It returns nil for nil.
func FailedAfter(n int, err error) error {
	if err == nil || n == 0 {
		return err
	}
	confirmed := make([]bool, n)
	for i := range confirmed {
		confirmed[i] = true
	}
	if rest, ok := errors.AsType[*PartialError](err); ok {
		return &PartialError{Err: err, Confirmed: append(confirmed, rest.Confirmed...), Exact: rest.Exact}
	}
	return &PartialError{Err: err, Confirmed: confirmed}
}

// A KeyOrderPublisher is a Broker that can have several messages of one key under way, and leave no gap among them.
// On any other a message may be refused while the next is stored.
type KeyOrderPublisher interface {
	// PublishInKeyOrder is Publish, except that a message is stored only if the earlier ones of its key are.
	PublishInKeyOrder(ctx context.Context, topic string, msgs []Message) error
}
