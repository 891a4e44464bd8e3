package kafka_test

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/oncall"
)

func TestOnCall(t *testing.T) { oncall.Run(t, target) }

func TestManyDeadLetters(t *testing.T) { oncall.Open(t, target).ManyDeadLetters() }

// shopOn returns a Shop on a topic that the test has made.
func shopOn(tp *topic) *oncall.Shop {
	on := target
	on.Create = func(*testing.T) string { return tp.name }
	return oncall.Open(tp.t, on)
}

func TestReplayReachesNoOtherGroup(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 3)
	s := shopOn(tp)
	var inbox testkit.Inbox
	cfg := tp.config(inbox.Handle)
	cfg.Group = tp.name + "-other"
	other := testkit.Start(t, cfg)
	s.Publish(oncall.Orders(100, 10, oncall.Order{Status: 422})...)
	s.Member("one")
	s.AwaitDeadLetters(100)
	s.CheckReplay(100)

	// It has read each partition to its end, once it has these.
	for partition := range int32(3) {
		tp.produce(tp.records(partition, "last", 0, 1)...)
	}
	inbox.Await(t, 103)
	other.Stop()
	testkit.Equal(t, "messages of the other group", len(inbox.Messages()), 103)
}

func TestOnlyTheNewestReplayWrites(t *testing.T) {
	t.Parallel()
	s := oncall.Open(t, target)
	s.Publish(oncall.Orders(10, 10, oncall.Order{Status: 422})...)
	member := s.Member("one")
	s.AwaitDeadLetters(10)
	s.Expect(1, "status --topic "+s.Topic+"x", "does not exist")
	member.Stop(t)
	box, err := dlq.Open(open(t), s.Topic, []broker.Topic{{Name: s.Topic, DeadLetter: s.Topic + "." + s.Topic + ".dlq"}})
	testkit.Must(t, err)
	r, err := box.Replay(t.Context(), dlq.Filter{}, func(dlq.Listing) { s.Expect(0, "dlq replay --yes", "replayed 10") })
	testkit.Contains(t, fmt.Sprint(r.Done, " ", err), "0 ", "has taken over")
	s.AwaitStatus("the replays, without their markers", func(now *status.Status) bool { return now.Lag == 10 })
	s.Member("two")
	s.AwaitDeadLetters(0)
	testkit.Equal(t, "attempts", len(s.Record.Attempts()), 10)
}

func TestSeek(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	s := shopOn(tp)
	for partition := range int32(2) {
		records := tp.records(partition, fmt.Sprint("p", partition), 0, 10)
		for i, r := range records {
			r.Timestamp = time.Now().Add(time.Duration(i-10)*time.Hour + time.Minute)
		}
		tp.produce(records...)
	}
	member := s.Member("one")
	s.AwaitDeadLetters(0)
	s.Expect(1, "seek --to earliest --yes", "20 messages will be repeated", "1 live member", "weir drain")
	s.Expect(0, "drain")
	testkit.Wait(t, "an idle member", func() bool { return harness.Weir(t, "seek", "--group", tp.name, "--to", "2h").Wait(t) == 0 })
	s.Expect(0, "seek --to 2h --yes", "UTC", "4 messages will be repeated, and 0 skipped", "stay drained")
	s.Expect(0, "resume")
	testkit.Wait(t, "the repeats", func() bool { return len(s.Record.Attempts()) == 24 })
	member.Stop(t)

	s.Expect(0, "seek --to 3 --partition 1", "7 messages will be repeated", "Nothing was changed")
	s.Expect(1, "seek --to 11 --yes", "takes the offsets 0 to 10")
	s.Expect(1, "seek --to 0 --partition 2 --yes", "no partition 2")
	testkit.Equal(t, "the positions", fmt.Sprint(tp.committed(0), tp.committed(1)), "10 10")
	s.Expect(0, "seek --to 3 --partition 1 --yes")
	undo := regexp.MustCompile(`weir seek .*`).FindString(s.Expect(0, "seek --to latest --yes", "0 messages will be repeated, and 7 skipped"))
	testkit.Equal(t, "the positions", fmt.Sprint(tp.committed(0), tp.committed(1)), "10 10")
	harness.Run(t, "", "sh", "-c", `PATH="$0:$PATH"; `+undo, filepath.Dir(harness.Binary()))
	testkit.Equal(t, "the positions after the undo", fmt.Sprint(tp.committed(0), tp.committed(1)), "10 3")

	local := exec.Command(harness.Binary(), "seek", "--group", tp.name, "--to", "2026-03-01 14:00")
	local.Env = append(local.Environ(), "TZ=Asia/Kolkata")
	harness.Start(t, local).Await(t, `2026-03-01 14:00:00 IST \(UTC\+05:30\)`)
}

func TestStatusOfAGroupThatWeirDoesNotRun(t *testing.T) {
	t.Parallel()
	for name, protocol := range map[string]kgo.Opt{
		"classic": kgo.WithContext(context.Background()),
		"newer":   kgo.WithContext(context.WithValue(context.Background(), "opt_in_kafka_next_gen_balancer_beta", true)), //nolint:staticcheck // the client's own key
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tp := newTopic(t, 2)
			records := tp.records(1, "a", 0, 500)
			for _, r := range records {
				r.Timestamp = time.Now().Add(-time.Hour)
			}
			tp.produce(records...)
			consumer := newClient(t, protocol, kgo.ConsumerGroup(tp.name), kgo.ConsumeTopics(tp.name), kgo.DisableAutoCommit())
			testkit.Must(t, consumer.CommitRecords(t.Context(), consumer.PollRecords(t.Context(), 1).Records()...))
			now := shopOn(tp).AwaitStatus("its backlog", func(now *status.Status) bool { return now.Verdict == status.FallingBehind })
			testkit.Equal(t, "lag, members and partitions", fmt.Sprint(now.Lag, len(now.Members), now.Members[0].Claims), "499 1 2")
			harness.Weir(t, "status", "--group", tp.name+"x").Await(t, "did you mean .?"+tp.name)
		})
	}
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1, "retention.ms=7200000", "unclean.leader.election.enable=true")
	s := shopOn(tp)
	letters := tp.name + "." + tp.name + ".dlq"
	s.Expect(0, "doctor", "a member will create it", "WARNING  settings", "unclean.leader.election.enable=false")

	records := tp.records(0, "a", 0, 10)
	for _, r := range records {
		r.Timestamp = time.Now().Add(-90 * time.Minute)
	}
	tp.produce(records...)
	tp.create(letters, 1, "cleanup.policy=compact,delete")
	s.Expect(1, "doctor --session-timeout 2s --timeout 5m --drain-timeout 25s", "the topic deletes messages after 2h", "is compacted", "deletes dead letters in time",
		"retention.ms=-1", "set --session-timeout 6s", "leave --drain-timeout out")

	s.Expect(0, "seek --to 2 --yes")
	var cut kadm.Offsets
	cut.AddOffset(tp.name, 0, 5, -1)
	_, err := tp.admin.DeleteRecords(t.Context(), cut)
	testkit.Must(t, err)
	s.Expect(1, "doctor", "has deleted 3 messages")

	_, err = tp.admin.CreateACLs(t.Context(), kadm.NewACLs().Topics(tp.name, letters).Allow("User:weir").Operations(kadm.OpDescribe).ResourcePatternType(kadm.ACLPatternLiteral))
	testkit.Must(t, err)
	login := harness.Own(t, "RIG_SASL") + "?sasl=plain&" + harness.CertParams(t, false)
	testkit.Wait(t, "the permissions to be missed", func() bool {
		out, _ := s.Weir(1, "doctor", "--broker", "kafka://weir:rig-secret@"+login)
		return strings.Contains(out, `grant Read on the topic "`+tp.name+`"`) && strings.Contains(out, `grant Write on the topic "`+letters)
	})
	testkit.Equal(t, "it has the password", strings.Contains(s.Expect(1, "doctor --broker kafka://weir:hunter2@"+login, "check the user and password"), "hunter2"), false)
}

func TestRightsOnCallAreAsInTheDocs(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	s := shopOn(tp)
	letters := tp.name + "." + tp.name + ".dlq"
	s.Publish(oncall.Orders(10, 10, oncall.Order{Status: 422})...)
	s.Member("one")
	s.AwaitDeadLetters(10)
	allow := func(acl *kadm.ACLBuilder, pattern kadm.ACLPattern, user string, operations ...kadm.ACLOperation) {
		_, err := tp.admin.CreateACLs(t.Context(), acl.Allow("User:"+user).Operations(operations...).ResourcePatternType(pattern))
		testkit.Must(t, err)
	}
	as := " --broker kafka://weir:rig-secret@" + harness.Own(t, "RIG_SASL") + "?sasl=plain&" + harness.CertParams(t, false)
	until := func(code int, args, text string) {
		t.Helper()
		testkit.Wait(t, args+" to say "+text, func() bool {
			p := harness.Weir(t, strings.Fields(args+as+" --group "+tp.name)...)
			return p.Wait(t) == code && p.Log.Has(text) && (code != 0 || !p.Log.Has("Cannot read"))
		})
	}
	// A name that has any ACL is closed to all others.
	allow(kadm.NewACLs().Topics(tp.name).Groups(tp.name).TransactionalIDs(tp.name), kadm.ACLPatternPrefixed, "other", kadm.OpDescribe)
	until(1, "status", "docs/guides/oncall.md lists the permissions")

	allow(kadm.NewACLs().Topics(tp.name).Groups(tp.name), kadm.ACLPatternLiteral, "weir", kadm.OpDescribe)
	allow(kadm.NewACLs().Topics(tp.name+".weir.", letters), kadm.ACLPatternPrefixed, "weir", kadm.OpRead)
	until(0, "status", "10 dead letters")
	until(0, "dlq list", "10 dead letters")
	until(1, "dlq replay --yes", "the broker denies it")

	allow(kadm.NewACLs().Topics(letters+".weir.marks", tp.name+"."+tp.name+".retry"), kadm.ACLPatternLiteral, "weir", kadm.OpCreate, kadm.OpWrite)
	allow(kadm.NewACLs().TransactionalIDs(letters+".weir.marks"), kadm.ACLPatternLiteral, "weir", kadm.OpWrite)
	until(0, "dlq replay --yes", "replayed 10")
	testkit.Wait(t, "the replays", func() bool { return s.Record.Done() == 10 })
}

func TestDoctorFindsAClockThatIsOff(t *testing.T) {
	t.Parallel()
	s := oncall.Open(t, target)
	s.Member("one")
	s.AwaitDeadLetters(0)
	control := open(t).(broker.Controller).Control(s.Topic, "prod-late-1")
	defer control.Close()
	beat := fmt.Appendf(nil, `{"timestamp":%d,"instanceId":"prod-late-1"}`, time.Now().Add(time.Hour).UnixMilli())
	testkit.Must(t, control.Post(t.Context(), broker.Heartbeats, broker.Note{Body: beat}))
	s.Expect(0, "doctor", "WARNING  clocks", "prod-late-1", "NTP")
}

func TestDashboardOnManyPartitions(t *testing.T) {
	n := harness.Scaled(1000, 100)
	s := shopOn(newTopic(t, int32(n)))
	s.Publish(oncall.Orders(50*n, 10*n, oncall.Order{TakeMS: 100})...)
	s.Member("one")
	s.AwaitStatus("the member", func(now *status.Status) bool { return len(now.Members) == 1 && now.Members[0].Claims == n })
	token := testkit.Name()
	p := harness.Weir(t, "dashboard", "--group", s.Topic, "--listen", "127.0.0.1:0", "--admin-token", token)
	b := oncall.Browse(t, p.Await(t, `http://\S+`)+"?token="+token)
	b.See("#cell", "in partition")
	frames := fmt.Sprint("frames.length >= ", harness.Scaled(295, 2))
	testkit.WaitUpTo(t, 15*time.Minute, "the history to fill", func() bool {
		time.Sleep(time.Second)
		return b.Eval(frames+" || frames.at(-1).at - frames[0].at > 590000") == "true"
	})
	b.Shoot("partitions")
	const timed = "(async t => { %s; return Math.round(performance.now() - t) })(performance.now())"
	t.Logf("with %s frames: %d MB; all the history comes in %s ms, an update in %s ms, and is drawn in %s ms", b.Eval("frames.length"), p.PeakMemory()/1e6,
		b.Eval(fmt.Sprintf(timed, "await api('status')")), b.Eval(fmt.Sprintf(timed, "await api('status?since=' + frames.at(-2).at)")), b.Eval(fmt.Sprintf(timed, "drawCharts()")))
	testkit.Equal(t, "within its memory", p.PeakMemory() < oncall.MaxMemory, true)
}
