package pulsar

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/drivererr"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/brokerurl"
)

var errLogin = errors.New("check the URL's token or certificate")

// A schemaError says that a topic enforces a schema which the producer does not have.
type schemaError struct{ error }

func (e schemaError) Unwrap() error { return e.error }

func isSchemaRefusal(err error) bool {
	_, ok := errors.AsType[schemaError](err)
	return ok
}

// classify gives a type to an error of Pulsar's client, which passes the broker's error codes on only as
// text. It is applied where the client returns the error, and only this file reads that text.
func classify(err error) error {
	if err == nil {
		return nil
	}
	switch text := err.Error(); {
	case strings.Contains(text, "ConsumerBusy"), strings.Contains(text, "ConsumerAssignError"):
		return session.ErrTaken
	case strings.Contains(text, "AuthorizationError"):
		return fmt.Errorf("%w: %w", broker.ErrDenied, err)
	case strings.Contains(text, "IncompatibleSchema"):
		return schemaError{err}
	}
	return err
}

// topicRefusal matches the broker's codes for a topic that takes no messages from this producer.
var topicRefusal = regexp.MustCompile(`TopicTerminated|ProducerBlockedQuotaExceeded|ProducerFenced`)

// isRejection reports whether a message is too large, or its topic takes none from this producer.
func isRejection(err error) bool {
	if err == nil {
		return false
	}
	return errors.Is(err, pulsar.ErrMessageTooLarge) || errors.Is(err, pulsar.ErrMetaTooLarge) || isSchemaRefusal(err) || topicRefusal.MatchString(err.Error())
}

// misconfigured adds the fix to an error that only other settings can cure, and returns nil for any other.
func misconfigured(err error) error {
	if errors.Is(err, errLogin) {
		return err
	}
	return brokerurl.ExplainTLS(err)
}

// prefix names the driver in each error that leaves the package.
var prefix = drivererr.Prefix{Driver: "pulsar", Explain: misconfigured}
