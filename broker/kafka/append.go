package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// replicaWait is how long a leader may wait for its followers to confirm a record.
const replicaWait = 12 * time.Second

// quickCompressor is for parking, which healthy keys wait for. zstd would take a quarter of its time, and 10 MB.
var quickCompressor, _ = kgo.DefaultCompressor(kgo.SnappyCompression()) // it fails only for an unknown codec

// append sends one record with no key to a partition's leader, once, and returns its offset when all
// replicas that are in sync have it.
func (l *topicLog) append(ctx context.Context, partition int32, value []byte) (int64, error) {
	leader, err := l.leader(partition)
	if err != nil {
		return 0, err
	}
	compressor, _ := l.client.OptValue(kgo.WithCompressor).(kgo.Compressor) // nil for no compression
	if compressor != nil {
		compressor = quickCompressor
	}
	p := kmsg.NewProduceRequestTopicPartition()
	p.Partition = partition
	p.Records = batchOf(value, time.Now(), compressor)
	t := kmsg.NewProduceRequestTopic()
	t.Topic = l.name
	t.TopicID = l.id
	t.Partitions = []kmsg.ProduceRequestTopicPartition{p}
	produce := kmsg.NewPtrProduceRequest()
	produce.Acks = -1
	produce.TimeoutMillis = int32(replicaWait.Milliseconds())
	produce.Topics = []kmsg.ProduceRequestTopic{t}
	var req kmsg.Request = produce
	if l.id == noTopicID {
		req = produceByName{produce}
	}

	reply, err := leader.Request(ctx, req)
	if err != nil {
		return 0, err
	}
	resp := reply.(*kmsg.ProduceResponse)
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return 0, errNotListed
	}
	result := &resp.Topics[0].Partitions[0]
	err = kerr.ErrorForCode(result.ErrorCode)
	if result.ErrorMessage != nil {
		err = withReason(err, *result.ErrorMessage)
	}
	return result.BaseOffset, err
}

// produceByName is to Produce what fetchByName is to Fetch.
type produceByName struct{ *kmsg.ProduceRequest }

func (produceByName) MaxVersion() int16 { return 12 }

// A batch's length counts the bytes after that field, and its checksum covers those after the checksum.
const (
	batchLengthEnd   = 12
	batchChecksumEnd = 21
)

// batchOverhead is more than the encoding of a batch or a record adds to its content.
const batchOverhead = 128

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// scratch has the buffers that batchOf needs only while it runs.
var scratch = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// batchOf encodes a record batch that has one record.
func batchOf(value []byte, stamp time.Time, compressor kgo.Compressor) []byte {
	plain := scratch.Get().(*bytes.Buffer)
	defer scratch.Put(plain)
	plain.Reset()
	plain.Grow(len(value) + batchOverhead)
	record := kmsg.Record{Value: value}
	// Before the value come the attributes, two deltas and the key's length. After it comes the count of headers.
	record.Length = int32(4 + len(binary.AppendVarint(nil, int64(len(value)))) + len(value) + 1)
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, FirstTimestamp: stamp.UnixMilli(), MaxTimestamp: stamp.UnixMilli(),
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: 1, Records: record.AppendTo(plain.AvailableBuffer()),
	}
	if compressor != nil {
		into := scratch.Get().(*bytes.Buffer)
		defer scratch.Put(into)
		into.Reset()
		compressed, codec := compressor.Compress(into, batch.Records)
		if codec > 0 && len(compressed) < len(batch.Records) {
			batch.Records = compressed
			batch.Attributes = int16(codec)
		}
	}
	encoded := batch.AppendTo(make([]byte, 0, len(batch.Records)+batchOverhead))
	binary.BigEndian.PutUint32(encoded[batchLengthEnd-4:], uint32(len(encoded)-batchLengthEnd))
	binary.BigEndian.PutUint32(encoded[batchChecksumEnd-4:], crc32.Checksum(encoded[batchChecksumEnd:], castagnoli))
	return encoded
}
