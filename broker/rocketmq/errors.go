package rocketmq

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/drivererr"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
	"github.com/weir/weir/internal/base/brokerurl"
)

var (
	errLogin       = errors.New("check the access key and secret in the URL")
	errNoConsumers = errors.New("the group has no consumers")
	errNoQueue     = errors.New("the topic has no such queue")
)

// wrongLogin matches the broker's words for one. RocketMQ 4.9 also names the access key where a permission is missing.
var wrongLogin = regexp.MustCompile(`(?i)signature|is not found|username|no accesskey|no acl config|no PlainAccessResource`)

// classify turns a broker's refusal into an error that callers can test with errors.Is. It is the only
// place that reads the text of one, which it must where a code has several meanings.
func classify(err error) error {
	refusal, ok := errors.AsType[*remoting.Error](err)
	if !ok {
		return err
	}
	code := refusal.Code
	text := refusal.Error()
	// RocketMQ 4.9 has no code for a missing permission.
	forbidden := code == codeNoPermission || code == codeSystemError && strings.Contains(text, "AclException")
	switch {
	case forbidden && wrongLogin.MatchString(text):
		return fmt.Errorf("%w: %w", errLogin, err)
	case forbidden:
		return fmt.Errorf("%w: %w", broker.ErrDenied, err)
	case code == codeNoTopic:
		return broker.ErrNoDestination
	case code == codeIllegalMessage:
		return fmt.Errorf("%w: %w", broker.ErrRejected, err)
	case code == codeNoGroup:
		return fmt.Errorf("the broker does not create groups, so create this one with mqadmin updateSubGroup: %w", err)
	case code == codeSystemError && strings.Contains(text, "no consumer"):
		return fmt.Errorf("%w: %w", errNoConsumers, err)
	case strings.Contains(text, "queueId[") && strings.Contains(text, "is illegal"):
		return fmt.Errorf("%w: %w", errNoQueue, err)
	}
	return err
}

// misconfigured adds the fix to an error that only other settings can cure, and returns nil for any other.
func misconfigured(err error) error {
	if errors.Is(err, errLogin) {
		return err
	}
	return brokerurl.ExplainTLS(err)
}

// prefix names the driver in each error that leaves the package.
var prefix = drivererr.Prefix{Driver: "rocketmq", Explain: misconfigured}
