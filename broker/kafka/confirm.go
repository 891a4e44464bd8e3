package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/base/pause"
)

func (s *session) heartbeatInterval() time.Duration {
	return min(time.Second, s.timeout/6)
}

// confirmLoop confirms the claims at each heartbeat interval, and tries again sooner after a failure.
func (s *session) confirmLoop(ctx context.Context) {
	for wait := s.heartbeatInterval(); pause.For(ctx, wait); {
		if s.confirm(ctx) {
			wait = pause.UntilTick(s.began, s.heartbeatInterval())
		} else {
			wait = s.heartbeatInterval() / 5
		}
	}
}

// confirm sends a heartbeat of its own, because the client does not tell when
// one of its heartbeats succeeds. The broker keeps the member for a session
// timeout from when it got the request, which is after it was sent.
func (s *session) confirm(ctx context.Context) bool {
	req := kmsg.NewPtrHeartbeatRequest()
	req.Group = s.sub.Group
	req.InstanceID = s.broker.settings.instance()
	claims := s.held()
	req.MemberID, req.Generation = s.client.GroupMetadata()
	if len(claims) == 0 {
		return true
	}
	// When a join finds that the member has expired, the client joins under a
	// new id and keeps its partitions, although others may have had them since.
	if slices.ContainsFunc(claims, func(c *claim) bool { return c.memberID != req.MemberID }) {
		s.startOver(claims, errors.New("the group had dropped this member"))
		return false
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	sent := time.Now()
	resp, err := req.RequestWith(ctx, s.client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil && !errors.Is(err, kerr.RebalanceInProgress) {
		return false
	}
	for _, c := range claims {
		c.Confirm(sent.Add(s.timeout - s.timeout/6))
	}
	return true
}
