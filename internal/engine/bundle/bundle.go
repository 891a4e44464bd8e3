// Package bundle makes a member's debug bundle for "weir report": its recent log and its stacks,
// with no secret and no message's body.
package bundle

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
	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/member"
)

const (
	maxLines     = 200
	maxLineBytes = 1000

	// maxPacked leaves room for base64, and for the rest of the member's report.
	maxPacked = broker.MaxNote / 2
)

// A RecentLog keeps the last lines of a member's log. Its zero value is ready.
type RecentLog struct {
	mu    sync.Mutex
	lines []string
}

// Handler returns a handler that writes to the RecentLog, from the level Info up.
func (l *RecentLog) Handler() slog.Handler { return bodyMasker{slog.NewTextHandler(l, nil)} }

// Write keeps one line, and drops the oldest if there are too many.
func (l *RecentLog) Write(line []byte) (int, error) {
	text := mask.Secrets(logs.Cut(strings.TrimSpace(string(line)), maxLineBytes))
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.lines) == maxLines {
		l.lines = slices.Delete(l.lines, 0, 1)
	}
	l.lines = append(l.lines, text)
	return len(line), nil
}

// A bodyMasker masks the parts of a handler's error that repeat the message's body.
type bodyMasker struct{ slog.Handler }

func (h bodyMasker) WithAttrs(attrs []slog.Attr) slog.Handler {
	return bodyMasker{h.Handler.WithAttrs(attrs)}
}

func (h bodyMasker) Handle(ctx context.Context, r slog.Record) error {
	masked := slog.NewRecord(r.Time, r.Level, r.Message, 0)
	for attr := range r.Attrs {
		if err, ok := attr.Value.Any().(logs.HandlerError); ok {
			attr.Value = slog.StringValue(maskedText(err))
		}
		masked.AddAttrs(attr)
	}
	return h.Handler.Handle(ctx, masked)
}

func maskedText(err logs.HandlerError) string {
	if err.Message == nil {
		return mask.All(err.Text)
	}
	return mask.Message(err.Text, err.Message)
}

// Pack returns a member.DebugBundle as gzipped JSON. It leaves out the older lines and the rarer stacks until that fits in a report.
func Pack(recent *RecentLog) []byte {
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // a Builder cannot fail; this form shows no arguments
	recent.mu.Lock()
	b := member.DebugBundle{Go: runtime.Version(), Events: slices.Clone(recent.lines), Stacks: stacks.String()}
	recent.mu.Unlock()
	for {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_ = json.NewEncoder(w).Encode(b) // text cannot fail to be encoded into memory
		_ = w.Close()
		if packed.Len() <= maxPacked {
			return packed.Bytes()
		}
		b.Events = b.Events[(len(b.Events)+3)/4:]
		b.Stacks = logs.Cut(b.Stacks, max(4, len(b.Stacks)*3/4))
	}
}
