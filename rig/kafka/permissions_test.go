package kafka_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func createACLs(t *testing.T, acls *kadm.ACLBuilder) {
	admin := kadm.NewClient(newClient(t))
	created, err := admin.CreateACLs(t.Context(), acls)
	testkit.Must(t, err)
	for _, one := range created {
		testkit.Must(t, one.Err)
	}
	testkit.Wait(t, "the ACLs", func() bool {
		found, err := admin.DescribeACLs(t.Context(), acls.AllowHosts())
		return err == nil && !slices.ContainsFunc(found, func(r kadm.DescribeACLsResult) bool { return len(r.Described) == 0 })
	})
}

// grant does what a command for kafka-acls.sh says.
func grant(t *testing.T, command []string) {
	values := map[string][]string{}
	for pair := range slices.Chunk(slices.DeleteFunc(slices.Clone(command[1:]), func(word string) bool { return word == "--add" }), 2) {
		values[pair[0]] = append(values[pair[0]], pair[1])
	}
	acls := kadm.NewACLs().Allow(values["--allow-principal"]...).ResourcePatternType(kadm.ACLPatternLiteral).
		MaybeTopics(values["--topic"]...).MaybeGroups(values["--group"]...).MaybeTransactionalIDs(values["--transactional-id"]...)
	if slices.Contains(values["--resource-pattern-type"], "prefixed") {
		acls.ResourcePatternType(kadm.ACLPatternPrefixed)
	}
	var operations []kadm.ACLOperation
	for _, name := range values["--operation"] {
		op, err := kmsg.ParseACLOperation(name)
		testkit.Must(t, err)
		operations = append(operations, op)
	}
	createACLs(t, acls.Operations(operations...))
}

var locked = scenario.Locked{
	Target: target,
	User: func(t *testing.T) (name, url string) {
		name = testkit.Name()
		setPassword(t, name, "secret")
		return name, scramURL(t, name+":secret")
	},
	// What has any ACL is closed to all others.
	Close: func(t *testing.T, prefix string) {
		createACLs(t, kadm.NewACLs().Topics(prefix).Groups(prefix).TransactionalIDs(prefix).ResourcePatternType(kadm.ACLPatternPrefixed).Allow("User:other").Operations(kadm.OpDescribe))
		createACLs(t, kadm.NewACLs().Clusters().ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:other").Operations(kadm.OpDescribe))
	},
	Grant: grant,
	ReadOnly: func(user, topic string) []string {
		return strings.Fields("kafka-acls.sh --allow-principal User:" + user + " --operation Read --topic " + topic + " --group " + topic)
	},
	Reduced: map[string]string{
		"dead letters": "Write on topic @-dead", "replays": "Read on topic @-retry", "parking": "Read and Write and Delete on topic @-parked",
		"heartbeats": "Read and Write on topic @-heartbeats", "commands": "Read on topic @-commands",
	},
	Roles: []string{"heartbeats", "commands", "retry", "parked", "marks"},
}

func TestFewRights(t *testing.T) {
	t.Parallel()
	locked.FewRights(t)
}

func TestDrill(t *testing.T) {
	t.Parallel()
	locked.Drill(t)
}

func TestWhatAMemberMayNotReadShows(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.produce(tp.records(0, "a", 0, 1)...)
	tp.create(tp.name+".DLT", 1, "retention.ms=3600000")
	flags := []string{"--topic", tp.name, "--group", tp.name, "--dead-letter", "{topic}.DLT"}
	weir := func(args string) *harness.Process { return harness.Weir(t, append(strings.Fields(args), flags...)...) }
	setup := weir("setup")
	testkit.Equal(t, "setup's exit code", setup.Wait(t), 1)
	setup.Await(t, "deletes dead letters in time")

	user, url := locked.User(t)
	locked.Close(t, tp.name)
	grant(t, locked.ReadOnly(user, tp.name))
	allow := func(op, topic string) {
		grant(t, []string{"", "--allow-principal", "User:" + user, "--operation", op, "--topic", topic})
	}
	run := slices.Concat([]string{"run", "--broker", url}, flags, []string{"--", "sh", "-c", "exit 65"})
	member := harness.Weir(t, run...)
	member.Await(t, "cannot store")
	harness.Weir(t, "pause", "--group", tp.name).Await(t, "send no heartbeats")
	member.Stop(t)
	testkit.Equal(t, "resume's exit code", harness.Weir(t, "resume", "--group", tp.name).Wait(t), 0)

	allow("Write", tp.name+".DLT")
	allow("Write", tp.name+".weir.heartbeats")
	harness.Weir(t, run...).Await(t, "dead letter stored")
	weir("dlq replay --yes").Await(t, "replayed 1")
	testkit.Wait(t, "the status", func() bool {
		p := weir("status")
		p.Wait(t)
		return p.Log.Has("STUCK: replayed dead letters wait")
	})
}
