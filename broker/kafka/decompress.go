package kafka

import (
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxBatchBytes is the most that one of a producer's batches may open to, unless Settings.FetchMaxBytes is more.
// It is the largest request that a broker takes by default, so any batch that could be sent uncompressed is within it.
const maxBatchBytes = 100 << 20

var errFetchFull = errors.New("the fetch has opened to all the memory that it may take")

// A decompressor opens a member's compressed batches, and bounds the memory that they take. A fetch is sized
// by the batches before it, so one that compresses far better would take gigabytes. When a batch is refused,
// the client keeps what it has opened, and fetches the rest again.
type decompressor struct {
	codecs     kgo.Decompressor
	batchLimit int
	fetchLimit int

	// full is set from when a fetch passes its limit until the next poll. The client does not
	// say which broker a batch is from until it is open, so that holds back the others' too.
	full atomic.Bool

	// refusals counts the batches that were past the limit.
	refusals atomic.Int64

	mu     sync.Mutex
	opened map[int32]int // of each broker's latest fetch
}

// newDecompressor returns one whose limits are the defaults, or what Settings.FetchMaxBytes needs.
func newDecompressor(settings *Settings) (*decompressor, error) {
	o := &decompressor{
		batchLimit: max(maxBatchBytes, settings.FetchMaxBytes),
		fetchLimit: 2 * max(openedFetchBytes, settings.FetchMaxBytes),
		opened:     map[int32]int{},
	}
	// Only a client can make a decompressor that has a limit. This one never connects.
	client, err := kgo.NewClient(kgo.MaxDecompressBatchBytes(o.batchLimit))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	o.codecs = client.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
	return o, nil
}

// Decompress implements kgo.Decompressor.
func (d *decompressor) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if d.full.Load() {
		return nil, errFetchFull
	}
	batch, err := d.codecs.Decompress(src, codec)
	if err == nil && len(batch) > d.batchLimit/recordOverhead && len(batch)+countRecords(batch)*recordOverhead > 2*d.batchLimit {
		batch, err = nil, kgo.ErrMaxDecompress
	}
	if errors.Is(err, kgo.ErrMaxDecompress) {
		d.refusals.Add(1)
	}
	return batch, err
}

// countRecords counts the records of a decompressed batch, each of which begins with its length. Millions of
// empty ones take few bytes there, and much memory in the client.
func countRecords(batch []byte) (n int) {
	for ; ; n++ {
		length, width := binary.Varint(batch)
		if width <= 0 || length <= 0 || length > int64(len(batch)-width) {
			return n
		}
		batch = batch[width+int(length):]
	}
}

// OnBrokerE2E implements kgo.HookBrokerE2E. The client has one fetch under way at each broker, and opens it after this.
func (d *decompressor) OnBrokerE2E(from kgo.BrokerMetadata, key int16, _ kgo.BrokerE2E) {
	if key != kmsg.Fetch.Int16() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.opened, from.NodeID)
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (d *decompressor) OnFetchBatchRead(from kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.opened[from.NodeID] += openedSize(m)
	if d.opened[from.NodeID] > d.fetchLimit {
		d.full.Store(true)
	}
}

// openedSize estimates the memory that a batch takes once it is decompressed.
func openedSize(m kgo.FetchBatchMetrics) int {
	return m.UncompressedBytes + m.NumRecords*recordOverhead
}

// A readDecompressor bounds one read of a topicLog. It opens a batch of any size, so that every dead letter can be read.
type readDecompressor struct{ limit, wire, opened int }

var anySize = kgo.DefaultDecompressor()

// Decompress implements kgo.Decompressor.
func (d *readDecompressor) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if d.opened > d.limit {
		return nil, errFetchFull
	}
	return anySize.Decompress(src, codec)
}

func (d *readDecompressor) count(m kgo.FetchBatchMetrics) {
	if m.NumRecords > 0 {
		d.wire += m.CompressedBytes
		d.opened += m.UncompressedBytes
	}
}
