package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/peek"
	"github.com/weir/weir/internal/ops/status"
)

// A registry is a decoder that can say whether its schema registry answers.
type registry interface {
	Check(context.Context) error
}

// checkRegistry asks the decoder's registry, if there is one, and tries it on the latest messages.
func checkRegistry(ctx context.Context, m *status.Monitor) (f ops.Findings) {
	r, ok := m.Decoder.(registry)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	if err := r.Check(ctx); err != nil {
		f.Add(ops.CheckSchemas, ops.Problem, err.Error(), "check the host, port and login in --schema-registry, and that the registry is up")
		return f
	}
	checkLatestDecode(ctx, &f, m)
	f.Pass(ops.CheckSchemas, "the schema registry answers, and accepts the login")
	return f
}

// The registry is tried on the last triedMessages of each of triedTopics.
const (
	triedTopics   = 3
	triedMessages = 5
)

// checkLatestDecode says if none of a topic's latest messages can be decoded. It reads only from a log, where that is harmless.
func checkLatestDecode(ctx context.Context, f *ops.Findings, m *status.Monitor) {
	if _, ok := m.Broker.(ops.Peeker); !ok || !m.Broker.Traits().Log || m.Group == "" {
		return
	}
	topics, _ := m.Discover(ctx) // If the broker cannot be read, other checks say why.
	for _, topic := range topics[:min(len(topics), triedTopics)] {
		target := peek.Target{Config: &weir.Config{Broker: m.Broker, Topics: []string{topic.Name}, Decoder: m.Decoder}}
		latest, _ := target.Read(ctx, triedMessages)
		latest = slices.DeleteFunc(latest, func(m peek.Message) bool { return m.Body == nil && m.BodyBase64 == nil })
		decodes := func(m peek.Message) bool { return m.Verdict != peek.Failed }
		if len(latest) > 0 && !slices.ContainsFunc(latest, decodes) {
			f.Add(ops.CheckSchemas, ops.Problem, fmt.Sprintf("the registry answers, but each of the latest messages of %s %s", topic.Name, latest[0].Error),
				"check that --schema-registry is the registry that the producers use")
		}
	}
}

// checkMembersDecode says if the members have a registry that the doctor was not given.
func checkMembersDecode(f *ops.Findings, decoder broker.Decoder, peers []member.Peer) {
	decodes := func(p member.Peer) bool {
		return p.Verdict == member.Alive && p.Report != nil && p.Report.Settings.Decodes
	}
	if decoder == nil && slices.ContainsFunc(peers, decodes) {
		f.Add(ops.CheckSchemas, ops.Unknown, "the members decode their messages, and their registry has not been checked", "add their --schema-registry")
	}
}
