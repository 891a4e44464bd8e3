package kafka

import (
	"bytes"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func compressed(t *testing.T, codec kgo.CompressionCodec, batch []byte) ([]byte, kgo.CompressionCodecType) {
	compressor, err := kgo.DefaultCompressor(codec)
	if err != nil {
		t.Fatal(err)
	}
	return compressor.Compress(new(bytes.Buffer), batch)
}

func TestOpenerRefusesWhatWouldFillMemory(t *testing.T) {
	o, err := newDecompressor(&Settings{})
	if err != nil {
		t.Fatal(err)
	}
	empty := (&kmsg.Record{Length: 6}).AppendTo(nil)
	for name, c := range map[string]struct {
		codec kgo.CompressionCodec
		batch []byte
		want  error
	}{
		"a batch at the limit":        {kgo.ZstdCompression(), make([]byte, maxBatchBytes), nil},
		"one byte more":               {kgo.ZstdCompression(), make([]byte, maxBatchBytes+1), kgo.ErrMaxDecompress},
		"the same with another codec": {kgo.Lz4Compression(), make([]byte, maxBatchBytes+1), kgo.ErrMaxDecompress},
		"many empty records":          {kgo.ZstdCompression(), bytes.Repeat(empty, 100_000), nil},
		"two million of them":         {kgo.ZstdCompression(), bytes.Repeat(empty, 2_000_000), kgo.ErrMaxDecompress},
	} {
		if _, err := o.Decompress(compressed(t, c.codec, c.batch)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestEachBrokersFetchHasALimitOfItsOwn(t *testing.T) {
	o, err := newDecompressor(&Settings{})
	if err != nil {
		t.Fatal(err)
	}
	one := kgo.BrokerMetadata{NodeID: 1}
	other := kgo.BrokerMetadata{NodeID: 2}
	batch := kgo.FetchBatchMetrics{UncompressedBytes: o.fetchLimit * 2 / 3}
	for _, from := range []kgo.BrokerMetadata{one, one, other} {
		o.OnBrokerE2E(from, kmsg.Fetch.Int16(), kgo.BrokerE2E{})
		o.OnFetchBatchRead(from, "t", 0, batch)
	}
	if _, err := o.Decompress(nil, kgo.CodecNone); err != nil {
		t.Errorf("after three fetches within the limit: %v", err)
	}
	o.OnFetchBatchRead(one, "t", 0, batch)
	if _, err := o.Decompress(nil, kgo.CodecNone); !errors.Is(err, errFetchFull) {
		t.Errorf("after a fetch past the limit: %v", err)
	}
}
