package rabbitmq

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// The client drops the whole connection when it cannot read a message's
// headers, and the broker then sends that message again, for ever. The broker
// accepts more than the client does: the integer type 'L', deeper nesting,
// longer arrays, and headers that outgrow a frame. So a headerFilter rewrites
// such headers on their way in.
const (
	maxFrame    = 128 << 10
	maxDepth    = 30
	maxElements = 8000

	// cutMark is the table entry that stands for the headers that had to go.
	cutMark = "\x10weir-headers-cut" + "t\x01"
)

// The layout of a frame, and of the payload of a content header.
const (
	frameHead     = 7 // type, channel, size
	frameTail     = 1
	contentHeader = 2  // the frame type
	flagsAt       = 12 // after class, weight and body size

	flagContentType     = 0x8000
	flagContentEncoding = 0x4000
	flagHeaders         = 0x2000
)

type headerFilter struct {
	net.Conn
	frameSize atomic.Int64

	// traffic counts the bytes in both directions.
	traffic atomic.Int64

	socket *timedReader

	// pause stops the reading of frames while it is locked. The client buffers all that it reads, without limit.
	pause sync.Mutex

	in      *bufio.Reader
	through int    // bytes of the current frame to pass on as they are
	frame   []byte // a content header
	pending []byte // what is left of it
}

func newHeaderFilter(conn net.Conn) *headerFilter {
	socket := &timedReader{Reader: conn, began: time.Now()}
	f := &headerFilter{Conn: conn, socket: socket, in: bufio.NewReaderSize(socket, 64<<10)}
	f.frameSize.Store(maxFrame)
	return f
}

// heardAt is when the broker last sent anything.
func (f *headerFilter) heardAt() time.Time {
	return f.socket.began.Add(time.Duration(f.socket.lastRead.Load()))
}

// A timedReader notes when it last read a byte.
type timedReader struct {
	io.Reader
	began    time.Time
	lastRead atomic.Int64 // the time.Duration since began, which keeps it on the monotonic clock
}

func (r *timedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if n > 0 {
		r.lastRead.Store(int64(time.Since(r.began)))
	}
	return n, err
}

func (f *headerFilter) Read(p []byte) (int, error) {
	if f.through == 0 && len(f.pending) == 0 {
		f.pause.Lock()
		f.pause.Unlock() //nolint:staticcheck // it only waits
		head, err := f.in.Peek(frameHead)
		if err != nil {
			return 0, err
		}
		size := frameHead + int(binary.BigEndian.Uint32(head[3:])) + frameTail
		f.traffic.Add(int64(size))
		if head[0] != contentHeader || size > 1<<28 {
			f.through = size
		} else {
			f.frame = slices.Grow(f.frame[:0], size)[:size]
			if _, err := io.ReadFull(f.in, f.frame); err != nil {
				return 0, err
			}
			f.pending = mendFrame(f.frame, int(f.frameSize.Load()))
		}
	}
	if len(f.pending) > 0 {
		n := copy(p, f.pending)
		f.pending = f.pending[n:]
		return n, nil
	}
	n, err := f.in.Read(p[:min(len(p), f.through)])
	f.through -= n
	return n, err
}

func (f *headerFilter) Write(p []byte) (int, error) {
	n, err := f.Conn.Write(p)
	f.traffic.Add(int64(n))
	return n, err
}

// mendFrame returns a content header frame that the client can read.
func mendFrame(frame []byte, limit int) []byte {
	at := frameHead + flagsAt + 2
	if len(frame) < at {
		return frame
	}
	flags := binary.BigEndian.Uint16(frame[at-2:])
	for _, flag := range []uint16{flagContentType, flagContentEncoding} {
		if flags&flag != 0 && at < len(frame) {
			at += 1 + int(frame[at])
		}
	}
	table, ok := sized(frame[min(at, len(frame)):])
	if flags&flagHeaders == 0 || !ok {
		return frame
	}

	room := len(table)
	if len(frame) > limit {
		room -= len(frame) - limit + len(cutMark)
	}
	kept := mendTable(table, room)
	if kept == len(table) {
		return frame
	}
	start := at + 4
	frame = slices.Replace(frame, start+kept, start+len(table), []byte(cutMark)...)
	binary.BigEndian.PutUint32(frame[at:], uint32(kept+len(cutMark)))
	binary.BigEndian.PutUint32(frame[3:], uint32(len(frame)-frameHead-frameTail))
	return frame
}

// mendTable turns each header that is too much for the client into a byte
// array, which has the same layout. It returns how many bytes of the table can
// stay, which is at most room.
func mendTable(table []byte, room int) (kept int) {
	for n := 0; kept < len(table) && n < maxElements; n++ {
		field := table[min(len(table), kept+1+int(table[kept])):]
		size, readable := mendField(field, 0)
		end := len(table) - len(field) + size
		if size == 0 || end > room {
			break
		}
		if !readable {
			field[0] = 'x'
		}
		kept = end
	}
	return kept
}

// mendField returns the size of the field at the start of b, or 0 if it is broken.
func mendField(b []byte, depth int) (size int, readable bool) {
	if len(b) == 0 {
		return 0, false
	}
	readable = true
	switch b[0] {
	case 'V':
		size = 1
	case 't', 'b', 'B':
		size = 2
	case 's', 'u':
		size = 3
	case 'I', 'i', 'f':
		size = 5
	case 'D':
		size = 6
	case 'L':
		b[0] = 'l'
		size = 9
	case 'l', 'd', 'T':
		size = 9
	case 'S', 'x', 'A', 'F':
		body, ok := sized(b[1:])
		if !ok {
			return 0, false
		}
		size = 5 + len(body)
		if b[0] == 'A' || b[0] == 'F' {
			readable = mendContainer(body, b[0] == 'F', depth+1)
		}
	}
	if size > len(b) {
		return 0, false
	}
	return size, readable
}

func mendContainer(b []byte, withDriverName bool, depth int) (readable bool) {
	for n := 0; len(b) > 0; n++ {
		if depth >= maxDepth || n >= maxElements {
			return false
		}
		if withDriverName {
			b = b[min(len(b), 1+int(b[0])):]
		}
		size, readable := mendField(b, depth)
		if size == 0 || !readable {
			return false
		}
		b = b[size:]
	}
	return true
}

// sized returns the bytes that the 32-bit length at the start of b counts.
func sized(b []byte) ([]byte, bool) {
	if len(b) < 4 || int64(binary.BigEndian.Uint32(b)) > int64(len(b)-4) {
		return nil, false
	}
	return b[4 : 4+binary.BigEndian.Uint32(b)], true
}
