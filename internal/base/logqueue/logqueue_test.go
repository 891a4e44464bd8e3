package logqueue_test

import (
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/base/logqueue"
	"github.com/weir/weir/internal/verify/testkit"
)

// A blockedWriter takes nothing until release is closed.
type blockedWriter struct {
	testkit.Buffer
	release chan struct{}
}

func (w *blockedWriter) Write(p []byte) (int, error) {
	<-w.release
	return w.Buffer.Write(p)
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestBlockedWriterTakesBoundedTimeAndMemory(t *testing.T) {
	for _, size := range []int{1, 10_000} {
		synctest.Test(t, func(t *testing.T) {
			w := &blockedWriter{release: make(chan struct{})}
			h := logqueue.New(slog.NewTextHandler(w, nil))
			start := time.Now()
			before := liveHeap()
			for range 20_000 {
				h.Logger().Info("a line", "text", strings.Repeat("x", size))
			}
			if grown := liveHeap() - before; grown > 4<<20 {
				t.Errorf("lines of %d bytes hold %d MB", size, grown>>20)
			}
			testkit.Equal(t, "the time that all lines took", time.Since(start), 100*time.Millisecond)

			close(w.release)
			h.Flush()
			testkit.Contains(t, w.String(), "log lines were dropped")
		})
	}
}

func TestLinesArriveAsTheyWouldWithoutAQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out testkit.Buffer
		var level slog.LevelVar
		level.Set(slog.LevelWarn)
		log := logqueue.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: &level})).Logger()
		log.Info("hidden")
		log.With("a", 1).WithGroup("g").Warn("first", "b", 2)
		level.Set(slog.LevelDebug)
		log.Info("second")
		log.Debug("third")
		testkit.Contains(t, out.String(), "msg=first a=1 g.b=2\n", "msg=second", "msg=third")
		testkit.Equal(t, "lines", out.Count("\n"), 3)
	})
}
