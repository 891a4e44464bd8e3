package weir

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"log/slog"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/mask"
	"github.com/weir/weir/internal/member"
)

const (
	maxEvents    = 200
	maxEventText = 1000

	// maxDossier leaves room for base64, and for the rest of a Report.
	maxDossier = broker.MaxNote / 2
)

// A diary keeps the last lines of a member's log, from the level Info up, for weir report.
type diary struct {
	mu    sync.Mutex
	lines []string
}

func (d *diary) Write(line []byte) (int, error) {
	text := mask.Secrets(cut(strings.TrimSpace(string(line)), maxEventText))
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lines = append(slices.Delete(d.lines, 0, max(0, len(d.lines)-maxEvents+1)), text)
	return len(line), nil
}

// logger returns one that writes to own, and to the diary.
func (d *diary) logger(own slog.Handler) *slog.Logger {
	return slog.New(slog.NewMultiHandler(own, masking{slog.NewTextHandler(d, nil)}))
}

// An echo is a handler's error, for the log. It may repeat the message's body.
type echo struct {
	text string
	m    *Message
}

func (e echo) LogValue() slog.Value { return slog.StringValue(e.text) }

// masking keeps bodies out of the diary.
type masking struct{ slog.Handler }

func (h masking) WithAttrs(attrs []slog.Attr) slog.Handler {
	return masking{h.Handler.WithAttrs(attrs)}
}

func (h masking) Handle(ctx context.Context, r slog.Record) error {
	masked := slog.NewRecord(r.Time, r.Level, r.Message, 0)
	for attr := range r.Attrs {
		if said, ok := attr.Value.Any().(echo); ok {
			attr.Value = slog.StringValue(mask.Message(said.text, said.m))
		}
		masked.AddAttrs(attr)
	}
	return h.Handler.Handle(ctx, masked)
}

// dossier leaves out the older events and the rarer stacks until it fits.
func (e *engine) dossier() []byte {
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // a Builder takes all; this form has no arguments
	e.diary.mu.Lock()
	d := member.DebugBundle{Go: runtime.Version(), Events: slices.Clone(e.diary.lines), Stacks: stacks.String()}
	e.diary.mu.Unlock()
	for {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_ = json.NewEncoder(w).Encode(d) // it is only text
		if _ = w.Close(); packed.Len() <= maxDossier {
			return packed.Bytes()
		}
		d.Events, d.Stacks = d.Events[(len(d.Events)+3)/4:], cut(d.Stacks, max(4, len(d.Stacks)*3/4))
	}
}
