package kafka

import (
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// openedFetchBytes is how much memory one broker's fetch should take.
	openedFetchBytes = 6 << 20

	// recordOverhead is what the client allocates for each record.
	recordOverhead = 180

	// A broker sends the first batch whatever the limit, so a small one costs only round trips.
	firstFetchBytes   = 1 << 10
	minFetchBytes     = 16 << 10
	maxPartitionBytes = 1 << 20

	// patternParts is how many partitions a fetch has room for, at least, among the topics of a pattern. The
	// broker fills a fetch in order, so one topic's flood would leave no room for the topics behind it.
	patternParts = 8
)

// A fetchSize sizes fetches by what they decompress to. Kafka's limits count compressed bytes, and a batch of
// a few kilobytes can decompress to many megabytes.
type fetchSize struct {
	wire, opened atomic.Int64
	limit        int64
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (f *fetchSize) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.FetchBatchMetrics) {
	if m.NumRecords == 0 { // it was not opened
		return
	}
	f.wire.Add(int64(m.CompressedBytes))
	f.opened.Add(int64(openedSize(m)))
}

// adjust sets the client's fetch limit from the batches since the last call. It lowers the limit at once, and
// raises it in steps. It stays at or above least, which is fetch.min.bytes, or each fetch would wait.
// One partition gets at most the limit divided by parts.
func (f *fetchSize) adjust(client *kgo.Client, least, parts int64) {
	if f.opened.Load() < firstFetchBytes {
		return
	}
	fits := openedFetchBytes * f.wire.Swap(0) / f.opened.Swap(0)
	f.limit = max(1, least, min(fits, openedFetchBytes, 4*max(f.limit, minFetchBytes)))
	client.UpdateFetchMaxBytes(int32(f.limit), int32(max(1, least, min(f.limit/parts, maxPartitionBytes))))
}
