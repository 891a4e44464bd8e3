package proxy

import (
	"bytes"
	"io"
	"math/rand/v2"
	"time"
)

// Delay holds bytes back in each direction, for d and up to jitter more or less.
// They keep their order.
func (p *Proxy) Delay(d, jitter time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = d
	p.jitter = jitter
}

// Bytes counts what has passed in both directions.
func (p *Proxy) Bytes() int64 { return p.bytes.Load() }

type packet struct {
	data []byte
	due  time.Time
}

// pipe copies until either side fails. It keeps reading while earlier bytes wait out their delay,
// so that a delay adds latency, as a long cable does, and does not limit the throughput.
func (p *Proxy) pipe(to io.Writer, from io.Reader) {
	packets := make(chan packet, 256)
	failed := make(chan struct{})
	defer close(failed)
	p.wg.Go(func() {
		defer close(packets)
		buf := make([]byte, 8<<10)
		for {
			n, err := from.Read(buf)
			p.bytes.Add(int64(n))
			p.mu.Lock()
			due := time.Now().Add(p.delay - p.jitter + rand.N(2*p.jitter+1))
			p.mu.Unlock()
			select {
			case packets <- packet{bytes.Clone(buf[:n]), due}:
			case <-failed:
				return
			}
			if err != nil {
				return
			}
		}
	})
	for next := range packets {
		time.Sleep(time.Until(next.due))
		if _, err := to.Write(next.data); err != nil {
			return
		}
	}
}
