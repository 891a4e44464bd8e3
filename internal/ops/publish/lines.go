package publish

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
)

const (
	// MaxLineBytes is the length of the longest line.
	MaxLineBytes = 16 << 20

	// A batch is sent when it is this large, or when input has nothing more ready.
	maxBatchLines = 4096
	maxBatchBytes = 4 << 20
)

// A batch is some lines of input, and the error that ended it, if one did.
type batch struct {
	msgs     []broker.Message
	lastLine int
	bytes    int
	err      error
}

// readBatches reads until the input ends, a line is bad or ctx ends. Input with a byte order mark is decoded as that says.
// A read of standard input cannot be interrupted, so nobody waits for its goroutine.
func readBatches(ctx context.Context, input io.Reader, key weir.Field) <-chan batch {
	batches := make(chan batch)
	var b batch
	flush := func() {
		select {
		case batches <- b:
		case <-ctx.Done():
		}
		b = batch{}
	}
	// A slow producer's lines go out before the next read waits for more.
	text := transform.NewReader(&idleHookReader{bufio.NewReaderSize(input, maxBatchBytes), flush}, unicode.BOMOverride(transform.Nop))

	go func() {
		defer close(batches)
		defer flush()
		lines := bufio.NewScanner(text)
		lines.Buffer(nil, MaxLineBytes+len("\r\n"))
		lines.Split(new(lineSplitter).split)
		n := 1
		for ; ctx.Err() == nil && lines.Scan(); n++ {
			if len(bytes.TrimSpace(lines.Bytes())) == 0 {
				continue
			}
			m := broker.Message{ID: rand.Text(), Time: time.Now(), Value: bytes.Clone(lines.Bytes())}
			if key != nil {
				var err error
				if m.Key, err = key(&m); err != nil {
					b.err = fmt.Errorf("line %d has no key: %w; each line is a message of its own", n, err)
					return
				}
			}
			b.msgs = append(b.msgs, m)
			b.bytes += len(m.Value)
			b.lastLine = n
			if len(b.msgs) >= maxBatchLines || b.bytes >= maxBatchBytes {
				flush()
			}
		}
		b.err = lines.Err()
		if errors.Is(b.err, bufio.ErrTooLong) {
			b.err = fmt.Errorf("line %d is longer than 16 MiB", n)
		}
	}()
	return batches
}

// A lineSplitter ends a line at LF, CRLF or CR. It returns a line as soon as it sees a CR,
// without waiting for the next byte, so it must remember to drop an LF that follows.
type lineSplitter struct {
	afterCR  bool
	searched int // how much of the present line is known to have no end, so that a long one is searched only once
}

// split is a bufio.SplitFunc.
func (s *lineSplitter) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	start := 0
	if s.afterCR && bytes.HasPrefix(data, []byte("\n")) {
		start = 1
	}
	from := max(start, s.searched)
	if i := bytes.IndexAny(data[from:], "\r\n"); i >= 0 {
		end := from + i
		s.afterCR = data[end] == '\r'
		s.searched = 0
		return end + 1, data[start:end], nil
	}
	if atEOF && len(data) > start {
		s.searched = 0
		return len(data), data[start:], nil
	}
	s.searched = len(data)
	return 0, nil, nil
}

// An idleHookReader calls onIdle before each read that may have to wait for input.
type idleHookReader struct {
	in     *bufio.Reader
	onIdle func()
}

func (r *idleHookReader) Read(p []byte) (int, error) {
	if r.in.Buffered() == 0 {
		r.onIdle()
	}
	return r.in.Read(p)
}
