package keys_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/ops/keys"
	"github.com/weir/weir/internal/verify/testkit"
)

func (s *shop) show(key string) keys.Detail {
	s.Helper()
	d, err := s.client().Show(s.Context(), one(key), 1)
	testkit.Must(s, err)
	return d
}

func jsonOf[T keys.Listing | keys.Detail](s *shop, value T) string {
	encoded, err := json.Marshal(value)
	testkit.Must(s, err)
	return string(encoded)
}

func TestKeysThatDoNotMatchAreCounted(t *testing.T) {
	parkedOrNot(t, func(s *shop) {
		s.publish("a", "bad")
		s.publish("b", "bad")
		s.start()
		typo := keys.Filter{Tenant: "acmee"}
		testkit.Contains(s, jsonOf(s, s.list(typo, 1)), `"count":0`, `"others":2`)
		testkit.Contains(s, jsonOf(s, s.preview(keys.Request{Action: fleet.RetryFirst, Filter: typo}).Listing), `"others":2`)
	})
}

func TestShowSaysWhetherAHeldKeyIsTriedAgain(t *testing.T) {
	parkedOrNot(t, func(s *shop) {
		s.cfg.Attempts = 1
		s.cfg.Handler = func(ctx context.Context, m *weir.Message) error {
			if string(m.Key) == "flaky" {
				return errors.New("HTTP 500")
			}
			return s.handle(ctx, m)
		}
		s.publish("flaky", "first")
		s.publish("wrong", "bad")
		s.start()
		testkit.Contains(s, s.show("flaky").Why, "every 2 s")
		testkit.Contains(s, s.show("wrong").Why, "weir keys retry wrong --body FILE")
	})
}

func TestBrokenJSONIsNoCorrection(t *testing.T) {
	parkedOrNot(t, func(s *shop) {
		var err error
		s.cfg.KeySpec = "json:cart"
		s.cfg.Key, err = weir.ParseField(s.cfg.KeySpec)
		testkit.Must(s, err)
		s.cfg.Handler = func(context.Context, *weir.Message) error { return weir.Permanent(errors.New("HTTP 422")) }
		s.publish("A", `{"cart":"A","amount":"12,50"}`)
		s.start()
		refusal := s.refusal(keys.Request{Action: fleet.RetryFirst, Filter: one("A"), Body: []byte(`{"cart":"A","amount":`)})
		testkit.Contains(s, refusal, "nothing was changed", "is not valid JSON", "--key json:cart")
	})
}

func TestShowHasTheBodyFromBeforeACorrection(t *testing.T) {
	inShop(t, func(s *shop) {
		s.publish("k", "bad-1")
		s.start()
		for _, body := range []string{"bad-2", "bad-3"} {
			s.apply(s.preview(keys.Request{Action: fleet.RetryFirst, Filter: one("k"), Body: []byte(body)}))
		}
		testkit.Contains(s, jsonOf(s, s.show("k")), `"body":"bad-3"`, `"body":"bad-1"`)
	})
}

func TestListIsWholeOnceAllKeysAreParked(t *testing.T) {
	parkedOrNot(t, func(s *shop) {
		for i := range 40 {
			s.publish(fmt.Sprint("k", i), "later")
		}
		s.start()
		testkit.Equal(s, "keys may be missing", len(s.list(keys.Filter{}, 3).Partial) > 0, s.cfg.NoParking)
	})
}

func TestAMessageThatNeverRanHasUsedNoAttempt(t *testing.T) {
	parkedOrNot(t, func(s *shop) {
		s.publish("k", "bad next")
		s.start()
		s.apply(s.preview(keys.Request{Action: fleet.DeadLetterAll, Filter: one("k")}))
		settle()
		var attempts []string
		for _, m := range s.broker.Messages("orders.billing.dlq") {
			attempts = append(attempts, testkit.Header(&m, broker.HeaderAttempts))
		}
		testkit.Equal(s, "attempts", text(attempts), "1 0")
	})
}

func TestADeadLetterHasTheBodyFromBeforeACorrection(t *testing.T) {
	for _, restarts := range []bool{false, true} {
		t.Run(fmt.Sprint("restarts ", restarts), func(t *testing.T) {
			parkedOrNot(t, func(s *shop) {
				s.publish("k", "bad-1")
				m := s.start()
				for _, body := range []string{"bad-2", "bad-3"} {
					s.apply(s.preview(keys.Request{Action: fleet.RetryFirst, Filter: one("k"), Body: []byte(body)}))
				}
				if restarts {
					m.Stop()
					s.start()
				}
				s.apply(s.preview(keys.Request{Action: fleet.DeadLetterFirst, Filter: one("k")}))
				settle()
				testkit.Equal(s, "dead letters", s.letters(), "bad-1")
				testkit.Equal(s, "edited", testkit.Header(&s.broker.Messages("orders.billing.dlq")[0], broker.HeaderEdited), "")
			})
		})
	}
}

func TestParkingKeepsACorrectionAndItsOriginal(t *testing.T) {
	inShop(t, func(s *shop) {
		s.broker.FailPublishes(func(topic string) error {
			if strings.HasSuffix(topic, ".parked") {
				return broker.ErrDenied
			}
			return nil
		})
		s.publish("k", "bad-1")
		s.start()
		testkit.Equal(s, "parked at first", s.show("k").Parked, false)
		s.apply(s.preview(keys.Request{Action: fleet.RetryFirst, Filter: one("k"), Body: []byte("bad-2")}))
		s.broker.FailPublishes(nil)
		time.Sleep(2 * time.Minute)
		testkit.Contains(s, jsonOf(s, s.show("k")), `"body":"bad-2"`, `"body":"bad-1"`)
	})
}

// A command cannot carry a part of a key, so the members would repair every key.
func TestAPartOfAKeyPicksNoKeysForARepair(t *testing.T) {
	req := keys.Request{Action: fleet.DeadLetterAll, Filter: keys.Filter{KeyPart: "cart"}}
	testkit.Contains(t, fmt.Sprint(req.Check()), "a part of a key")
}

func TestATenantIsShownAndPickedAsBytesAre(t *testing.T) {
	parkedOrNot(t, func(s *shop) {
		s.cfg.Tenant = weir.HeaderField("tenant")
		long := strings.Repeat("t", 200)
		for key, tenant := range map[string]string{"a": "\x00\x80", "b": "\x00\xc8", "c": long + "c", "d": long + "d"} {
			s.publish(key, "bad-"+key, broker.Header{Name: "tenant", Value: []byte(tenant)})
		}
		s.start()
		testkit.Contains(s, jsonOf(s, s.list(keys.Filter{}, 9)), `"tenant":"base64:AIA="`, `"tenant":"base64:AMg="`)
		_, err := s.client().List(s.Context(), keys.Filter{Tenant: "base64:!"}, 1)
		testkit.Contains(s, fmt.Sprint(err), "not base64")

		s.mend()
		for _, tenant := range []string{"base64:AIA", spell.Short(long+"d", 20)} {
			result := s.apply(s.preview(keys.Request{Action: fleet.RetryFirst, Filter: keys.Filter{Tenant: tenant}}))
			testkit.Equal(s, "keys retried of "+tenant, result.Keys, 1)
			settle()
		}
		testkit.Equal(s, "handled", s.doneBodies(), "bad-a bad-d")
	})
}
