package pulsar_test

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestAMemberWhoIsNoAdministratorParksAPartOfABatch(t *testing.T) {
	t.Parallel()
	tp, namespace := inNamespace(t, "messageTTL", "86400")
	tp.Name = "persistent://" + namespace + "/" + tp.Name
	send(tp, batch(event("bad", 0), event("bad", 1)), batch(event("bad", 2)))
	tp.Name = tp.Broker.Traits().Canonical(tp.Name)
	member := asMember(tp, namespace)
	member.Park(member.Failing("bad"), 3)
	testkit.Equal(t, "entries that are not acknowledged", lag(tp), 0)

	// That member could not exempt its log from the namespace's TTL.
	testkit.Contains(t, findings(tp, ops.CheckRetention), "problem: ", "drops a parked message after 24h")

	member.Publish(testkit.Event("bad", 3))
	var inbox testkit.Inbox
	m := testkit.Start(t, member.Config(inbox.Handle))
	testkit.Equal(t, "what the next owner runs", testkit.Names(inbox.Await(t, 4)), "bad#0 bad#1 bad#2 bad#3")
	m.Stop()
	testkit.Equal(t, "parked messages", member.Parked(), 0)
	testkit.Equal(t, "the member lacks a permission", m.Log.Has("permission is missing"), false)
}

func TestSetupExemptsTheLogsFromTheTTL(t *testing.T) {
	t.Parallel()
	tp, namespace := inNamespace(t, "messageTTL", "86400")
	testkit.Contains(t, findings(tp, ops.CheckRetention), "warning: ", "would drop a parked message after 24h")
	harness.Run(t, "", harness.Binary(), "setup", "--broker", harness.URL()+"/"+namespace, "--topic", tp.Name, "--group", tp.Name)
	log, release := tp.ParkingLog()
	defer release()
	testkit.Wait(t, "the topic's own policy", func() bool { return log.Retention(t.Context()) == 0 })
	mustAppend(t, log, "a")
}

func mustAppend(t *testing.T, log broker.ParkingLog, data string) int64 {
	t.Helper()
	position, err := log.Append(t.Context(), []byte(data))
	testkit.Must(t, err)
	last, err := log.Last(t.Context())
	testkit.Must(t, err)
	testkit.Equal(t, "the last record", string(last.Data), data)
	return position
}

func TestAnAppendToADeletedLogDoesNotCreateIt(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 0)
	log, release := tp.ParkingLog()
	defer release()
	path := "persistent/public/default/" + log.Name()
	expectMissing := func() {
		t.Helper()
		testkit.Wait(t, "the log to be missed", func() bool {
			_, err := log.Append(t.Context(), []byte("x"))
			if err == nil {
				t.Fatal("the append succeeded")
			}
			return errors.Is(err, broker.ErrNoDestination) // The first may only see its producer closed.
		})
	}
	expectMissing()
	testkit.Must(t, log.Prepare(t.Context()))
	mustAppend(t, log, "a")
	admin(t, path+"?force=true", "-X", "DELETE")
	expectMissing()
	expectMissing()

	testkit.Must(t, log.Prepare(t.Context()))
	mustAppend(t, log, "b")
	admin(t, path+"?force=true", "-X", "DELETE")
	admin(t, path, "-X", "PUT")
	admin(t, path+"/subscription/weir-keep", "-X", "PUT")
	expectMissing()
	mustAppend(t, log, "c")
}

func TestTrimmingLetsTheBrokerDeleteRecords(t *testing.T) {
	t.Parallel()
	tp, namespace := inNamespace(t, "maxProducersPerTopic", "100")
	log, release := asMember(tp, namespace).ParkingLog()
	defer release()
	path := "persistent/" + namespace + "/" + log.Name()
	testkit.Must(t, log.Prepare(t.Context()))
	mustAppend(t, log, "a")
	mustAppend(t, log, "b")
	admin(t, path+"/unload", "-X", "PUT") // That begins another ledger.
	var kept int64
	testkit.Wait(t, "an append after the topic has moved", func() bool {
		var err error
		kept, err = log.Append(t.Context(), []byte("c"))
		return err == nil
	})
	mustAppend(t, log, "d")
	testkit.Must(t, log.Trim(t.Context(), kept))

	var stats struct {
		Subscriptions map[string]struct{ MsgBacklog int }
	}
	testkit.Must(t, json.Unmarshal([]byte(admin(t, path+"/stats?getPreciseBacklog=true")), &stats))
	testkit.Equal(t, "records that the broker must keep", stats.Subscriptions["weir-keep"].MsgBacklog, 2)
}

func TestKeySharedChangesOnlyWhileNothingIsParked(t *testing.T) {
	t.Parallel()
	whole := scenario.NewTopic(t, 0)
	sliced := whole.Via(harness.URL() + "?key_shared=2")
	whole.Publish(testkit.Event("bad", 0), testkit.Event("bad", 1))
	sliced.Park(sliced.Failing("bad"), 2)
	testkit.Equal(t, "what a tool without key_shared finds", whole.Parked(), 2)

	whole.Publish(testkit.Event("bad", 2))
	var inbox testkit.Inbox
	m := testkit.Start(t, whole.Config(inbox.Handle))
	testkit.Wait(t, "the refusal", func() bool { return m.Log.Has("parked by members with key_shared=2") })
	m.Stop()

	m = testkit.Start(t, sliced.Config(inbox.Handle))
	inbox.Await(t, 3)
	m.Stop()
	whole.Publish(testkit.Event("bad", 3))
	testkit.Start(t, whole.Config(inbox.Handle))
	testkit.Equal(t, "what has run", testkit.Names(inbox.Await(t, 4)), "bad#0 bad#1 bad#2 bad#3")
}
