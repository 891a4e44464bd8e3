package rocketmq

import (
	"errors"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
)

func TestARefusalGetsOneType(t *testing.T) {
	kinds := []error{errLogin, errNoConsumers, broker.ErrDenied, broker.ErrNoDestination}
	for refusal, want := range map[remoting.Error]error{
		{Code: codeNoPermission, Remark: "check signature failed"}:               errLogin,
		{Code: codeNoPermission, Remark: "has no permission to access Topic:t"}:  broker.ErrDenied,
		{Code: codeSystemError, Remark: "AclException: No acl config for weir"}:  errLogin,
		{Code: codeSystemError, Remark: "AclException: No permission for topic"}: broker.ErrDenied,
		{Code: codeSystemError, Remark: "no consumer for this group, g"}:         errNoConsumers,
		{Code: codeSystemError, Remark: "the signature file is damaged"}:         nil,
		{Code: codeNoTopic}: broker.ErrNoDestination,
	} {
		got := classify(&refusal)
		for _, kind := range kinds {
			if errors.Is(got, kind) != errors.Is(want, kind) {
				t.Errorf("%v becomes %q, want the type of %v", &refusal, got, want)
			}
		}
	}
}
