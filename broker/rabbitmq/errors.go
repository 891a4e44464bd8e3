package rabbitmq

import (
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/drivererr"
	"github.com/weir/weir/internal/base/brokerurl"
)

// hasCode reports whether the broker has refused something with this AMQP code.
func hasCode(err error, code int) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Code == code
}

// classify gives an error of a channel the meaning that it has on every broker.
func classify(err error) error {
	switch {
	case errors.Is(err, broker.ErrDenied):
	case hasCode(err, amqp.NotFound):
		return missingError{err}
	case hasCode(err, amqp.AccessRefused) && misconfigured(err) == nil:
		return fmt.Errorf("%w: %w", broker.ErrDenied, err)
	}
	return err
}

// classifyPublish is classify for the error of a publish, where a failed precondition is a message that is too large or not valid.
func classifyPublish(err error) error {
	if hasCode(err, amqp.PreconditionFailed) {
		return fmt.Errorf("%w: %w", broker.ErrRejected, err)
	}
	return classify(err)
}

// A missingError is the broker's own words for broker.ErrNoDestination.
type missingError struct{ error }

func (missingError) Is(target error) bool { return target == broker.ErrNoDestination }

// prefix names the driver in each error that leaves the package.
var prefix = drivererr.Prefix{Driver: "rabbitmq"}

// misconfigured adds the fix to an error of dial that only other settings can
// cure, and returns nil for any other.
func misconfigured(err error) error {
	switch {
	case isAtLimit(err):
		return nil
	case errors.Is(err, amqp.ErrSASL):
		return fmt.Errorf("%w; check the URL's auth_mechanism", err)
	case errors.Is(err, amqp.ErrCredentials):
		return fmt.Errorf("%w; check the user and password in the URL", err)
	case errors.Is(err, amqp.ErrVhost), hasCode(err, amqp.NotAllowed):
		return fmt.Errorf("%w; check the virtual host in the URL, and the user's permissions on it", err)
	}
	return brokerurl.ExplainTLS(err)
}

// isAtLimit reports whether the broker has refused a connection because it has too many.
func isAtLimit(err error) bool { return hasReason(err, amqp.NotAllowed, "connection limit") }

// isHeldExclusively reports whether the broker has refused a consumer because another has the queue to itself.
func isHeldExclusively(err error) bool { return hasReason(err, amqp.AccessRefused, "exclusive") }

// hasReason looks into the broker's own words, for the causes that share their AMQP code with a missing permission.
func hasReason(err error, code int, words string) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Code == code && strings.Contains(refusal.Reason, words)
}

// causeOf returns the broker's reason for closing a channel, or else the symptom.
func causeOf(closed <-chan *amqp.Error, symptom error) error {
	select {
	case cause := <-closed:
		if cause != nil {
			return cause
		}
	default:
	}
	return symptom
}
