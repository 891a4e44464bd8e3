package config

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

// load parses a command line, and loads the variables and a config file with this text. The known flags are those of weir run.
func load(t *testing.T, flags *pflag.FlagSet, args, file string, environ ...string) (*Sources, error) {
	t.Helper()
	var known []string
	var runFlags pflag.FlagSet
	new(Run).AddFlags(&runFlags)
	runFlags.VisitAll(func(f *pflag.Flag) { known = append(known, f.Name) })

	path := filepath.Join(t.TempDir(), "weir.yaml")
	testkit.Must(t, os.WriteFile(path, []byte(file), 0o600), flags.Parse(strings.Fields("-c "+path+" "+args)))
	return Load(flags, known, environ, func(line string) { t.Errorf("unexpected warning: %s", line) })
}

func loadRun(t *testing.T, args, file string, environ ...string) *Run {
	t.Helper()
	var run Run
	var flags pflag.FlagSet
	run.AddFlags(&flags)
	sources, err := load(t, &flags, args, file, environ...)
	testkit.Must(t, err)
	testkit.Must(t, run.Apply(sources, flags.Args()))
	return &run
}

func TestTheStrongestSourceWins(t *testing.T) {
	run := loadRun(t, "--attempts 1", `
attempts: 4
concurrency: 4
prefetch: 4
batch: 4
subscriptions:
  a: {attempts: 2, concurrency: 2}
  b: {}
`, "WEIR_ATTEMPTS=3", "WEIR_CONCURRENCY=3", "WEIR_PREFETCH=3")
	for i, want := range []string{"1 2 3 4", "1 3 3 4"} {
		c := run.Subscriptions[i].Consumer
		testkit.Equal(t, run.Subscriptions[i].Name, fmt.Sprint(c.Attempts, c.Concurrency, c.Prefetch, c.BatchSize), want)
	}
}

func TestAHandlerWinsOverBothKindsFromAWeakerSource(t *testing.T) {
	const file = "http: http://top\nsubscriptions: {a: {command: [own]}, b: {}}"
	for args, want := range map[string]string{
		"":                    "[own] []http://top ",
		"-- typed":            "[typed] [typed] ",
		"--http http://typed": "[]http://typed []http://typed ",
	} {
		got := ""
		for _, s := range loadRun(t, args, file).Subscriptions {
			got += fmt.Sprint(s.handler.command, s.handler.url, " ")
		}
		testkit.Equal(t, args, got, want)
	}
}

func TestSubscriptionsInAListAreNamed(t *testing.T) {
	var names []string
	for _, s := range loadRun(t, "", "subscriptions: [{topic: a/b}, {topic: a/b}, {group: g}, {}]").Subscriptions {
		names = append(names, s.Name)
	}
	testkit.Equal(t, "names", strings.Join(names, " "), "a-b a-b-2 g 4")
}

func TestACommandForOneGroupChoosesItsSubscription(t *testing.T) {
	const file = `
broker: top
subscriptions:
  a: {broker: one, group: g, topic: t}
  b: {broker: one, group: g, topic: u}
  c: {broker: two, group: h, topic: v}
  d: {broker: three, group: h, topic: w}
`
	for args, want := range map[string]string{
		"--subscription c": "two h [v]",
		"--topic u":        "one g [u]",
		"--group g":        "one g []",
		"--group other":    "top other []",
		"--group h":        "pick one with --subscription: a, b, c, d",
		"":                 "pick one with --subscription: a, b, c, d",
		"--subscription e": `there is no subscription "e"`,
	} {
		var flags pflag.FlagSet
		var b Broker
		b.AddFlags(&flags)
		b.AddTopicFlag(&flags, "")
		group := flags.String("group", "", "")
		sources, err := load(t, &flags, args, file)
		testkit.Must(t, err)
		if err := sources.Apply(&flags); err != nil {
			testkit.Contains(t, err.Error(), want)
		} else {
			testkit.Equal(t, args, fmt.Sprint(b.URL, " ", *group, " ", b.Topics), want)
		}
	}
}

func TestCommandLineOnlyFlagsIgnoreOtherSources(t *testing.T) {
	var flags pflag.FlagSet
	AddConfigFlag(&flags)
	weight := flags.String("weight", "", "")
	rate := flags.String("rate", "", "")
	CommandLineOnly(&flags, "weight", "rate")
	sources, err := load(t, &flags, "", "weight: 2", "WEIR_RATE=3")
	testkit.Must(t, err, sources.Apply(&flags))
	testkit.Equal(t, "their values", *weight+*rate, "")
}

func TestNoSubscriptionCanSetWhatHoldsForTheProcess(t *testing.T) {
	for _, key := range []string{"admin", "admin-token", "read-only-token", "log-level", "log-format", "subscription", "subscriptions"} {
		var flags pflag.FlagSet
		AddConfigFlag(&flags)
		_, err := load(t, &flags, "", "subscriptions: {a: {"+key+": x}}")
		testkit.Contains(t, fmt.Sprint(err), key+" holds for the whole process")
	}
}

func TestResolveNamesTheSubscriptionAndItsFlags(t *testing.T) {
	s := loadRun(t, "-- true", "subscriptions: {a: {broker: 'kafka://localhost:1', rate: -1}}").Subscriptions[0]
	defer s.Close()
	err := s.WrapError(s.Resolve(slog.New(slog.DiscardHandler), io.Discard, io.Discard))
	testkit.Contains(t, fmt.Sprint(err), "subscription a: --rate is -1", "\nsubscription a: --topic is missing")
}

func TestRetryAndFairnessSettings(t *testing.T) {
	for source, run := range map[string]*Run{
		"flags":     loadRun(t, "--max-backoff 7d --tenant header:shop --no-parking --group-rate 50", ""),
		"variables": loadRun(t, "", "", "WEIR_MAX_BACKOFF=7d", "WEIR_TENANT=header:shop", "WEIR_NO_PARKING=true", "WEIR_GROUP_RATE=50/s"),
		"the file":  loadRun(t, "", "subscriptions: {a: {max-backoff: 7d, tenant: 'header:shop', no-parking: yes, group-rate: 50}}"),
	} {
		c := run.Subscriptions[0].Consumer
		tenant, err := c.Tenant(&broker.Message{Headers: []broker.Header{{Name: "shop", Value: []byte("acme")}}})
		testkit.Must(t, err)
		testkit.Equal(t, source, fmt.Sprintf("%v %s %v %v", c.MaxBackoff, tenant, c.NoParking, c.GroupRate), "168h0m0s acme true 50")
	}
	for args, want := range map[string]string{
		"--max-backoff 8d":              "--max-backoff is 192h0m0s",
		"--max-backoff 1s --backoff 2s": "--max-backoff is 1s, which is below the first wait",
		"--group-rate -1":               "--group-rate is -1",
		"--group-rate 1e10":             "--group-rate is 1e+10",
		"--tenant routing-key":          "--tenant routing-key is for RabbitMQ",
	} {
		s := loadRun(t, "--broker kafka://localhost:1 --topic t --group g "+args+" -- true", "").Subscriptions[0]
		testkit.Contains(t, fmt.Sprint(s.Resolve(slog.New(slog.DiscardHandler), io.Discard, io.Discard)), want)
		s.Close()
	}
}

func TestSetupFlagsExist(t *testing.T) {
	var flags pflag.FlagSet
	new(Run).AddFlags(&flags)
	for _, name := range SetupFlags {
		testkit.Equal(t, name+" is a flag", flags.Lookup(name) != nil, true)
	}
}
