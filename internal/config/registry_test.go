package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
)

func TestEachSubscriptionHasItsRegistry(t *testing.T) {
	run := loadRun(t, "", `
subscriptions:
  decoded: {schema-registry: "http://127.0.0.1:1"}
  raw: {schema-registry: "http://127.0.0.1:1", raw-body: true}
  plain: {}
`)
	for i, want := range []string{"true false", "true true", "false false"} {
		s := run.Subscriptions[i]
		testkit.Must(t, s.openRegistry())
		testkit.Equal(t, s.Name, fmt.Sprint(s.Consumer.Decoder != nil, s.Consumer.RawBody), want)
	}
}

func TestWrongRegistryFlagsAreRefused(t *testing.T) {
	for args, want := range map[string]string{
		"--raw-body": "--raw-body needs --schema-registry",
		"--schema-registry ann:s3cret@registry:8081": "must start with http:// or https://",
	} {
		problem := fmt.Sprint(loadRun(t, args, "").Subscriptions[0].openRegistry())
		testkit.Contains(t, problem, want)
		testkit.Equal(t, "the password is in "+problem, strings.Contains(problem, "s3cret"), false)
	}
}
