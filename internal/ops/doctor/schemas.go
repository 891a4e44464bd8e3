package doctor

import (
	"context"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/member"
)

// A registry is a decoder that can say whether its schema registry answers.
type registry interface {
	Check(context.Context) error
}

// checkRegistry asks the decoder's registry, if there is one.
func checkRegistry(ctx context.Context, decoder broker.Decoder) (f ops.Findings) {
	r, ok := decoder.(registry)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	if err := r.Check(ctx); err != nil {
		f.Add(ops.CheckSchemas, ops.Problem, err.Error(), "check the host, port and login in --schema-registry, and that the registry is up")
	}
	f.Pass(ops.CheckSchemas, "the schema registry answers, and accepts the login")
	return f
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
