package engine_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

// mostAtOnce returns how many of the messages run at the same time under a key.
func mostAtOnce(t *testing.T, key weir.Field, msgs ...broker.Message) (most int) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := setup(t, msgs...)
		var started atomic.Int64
		cfg.Key = key
		cfg.Handler = func(context.Context, *weir.Message) error {
			started.Add(1)
			time.Sleep(time.Second)
			return nil
		}
		m := testkit.Start(t, cfg)
		pass(time.Second / 2)
		most = int(started.Load())
		pass(time.Minute)
		testkit.Equal(t, "done", m.Count(weir.OutcomeDone), len(msgs))
	})
	return most
}

func TestOneValueIsOneKeyHoweverItIsSpelled(t *testing.T) {
	for spellings, want := range map[string]int{
		`7 7.0 7e0 70E-1 0.7e+1 "7" "\u0037"`: 1,
		`1000000 1e6 1e+06 1000000.00`:        1,
		`0 -0 0.0 0e9`:                        1,
		`"a/é" "a\/\u00e9" "\u0061/\u00E9"`:   1,
		`"0a1b2c3d-0000-4000-8000-00000000000f" "0A1B2C3D-0000-4000-8000-00000000000F"`: 1,
		`7 -7 70 0.7 "007" "7."`:                         6,
		`12345678901234567890 12345678901234567891`:      2,
		`1e999999999 1e999999998 1e99999999999999999999`: 3,
	} {
		var inBodies, inHeaders []broker.Message
		for _, value := range strings.Fields(spellings) {
			inBodies = append(inBodies, broker.Message{Value: []byte(`{"k":` + value + `}`)})
			if !strings.Contains(value, `"`) {
				inHeaders = append(inHeaders, broker.Message{Headers: []weir.Header{{Name: "k", Value: []byte(value)}}})
			}
		}
		testkit.Equal(t, spellings, mostAtOnce(t, weir.JSONField("k"), inBodies...), want)
		if len(inHeaders) > 0 {
			testkit.Equal(t, spellings+" in headers", mostAtOnce(t, weir.HeaderField("k"), inHeaders...), min(want, len(inHeaders)))
		}
	}
}

// The inbox and dedupe have stored hashes of ids as they were spelled.
func TestFieldsKeepTheirSpelling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := setup(t, broker.Message{Value: []byte(`{"id":7.0,"version":"1.10"}`)})
		var inbox testkit.Inbox
		cfg.Handler, cfg.ID, cfg.Key = inbox.Handle, weir.JSONField("id"), weir.JSONField("version")
		testkit.Start(t, cfg)
		m := inbox.Await(t, 1)[0]
		testkit.Equal(t, "id and key", fmt.Sprintf("%s %s", m.ID, m.Key), "7.0 1.10")
	})
}

func TestATenantFieldThatNoMessageHasIsLoggedOnce(t *testing.T) {
	for name, c := range map[string]struct{ with, without, warnings int }{
		"too few to tell": {0, 99, 0}, "none has it": {0, 500, 1}, "one has it": {1, 500, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			msgs := slices.Repeat([]broker.Message{{Value: []byte(`{"cust":"a"}`)}}, c.with)
			msgs = append(msgs, slices.Repeat([]broker.Message{{Value: []byte(`{}`)}}, c.without)...)
			_, cfg := setup(t, msgs...)
			var inbox testkit.Inbox
			cfg.Handler, cfg.Tenant = inbox.Handle, weir.JSONField("cust")
			m := testkit.Start(t, cfg)
			inbox.Await(t, len(msgs))
			pass(time.Second)
			testkit.Equal(t, name, m.Log.Count("check --tenant"), c.warnings)
			testkit.Equal(t, name+", the cause", m.Log.Count("the body has no JSON field"), c.warnings)
		})
	}
}
