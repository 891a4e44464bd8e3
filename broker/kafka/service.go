package kafka

import (
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// serviceLimits are the limits of a kind of cluster that its protocol does not tell. docs/reference/hosted.md has their sources.
type serviceLimits struct {
	codecs       []kgo.CompressionCodec // for what weir publishes, by preference
	requestBytes int32
	metadataSize int64         // of one partition's commit
	commitGap    time.Duration // the least time between two commits

	// retention is set for a service that expires every record and deletes none on request. It does not tell
	// its retention in Kafka's protocol, so this is one that users are sure to have.
	retention time.Duration
}

// A record that fits its topic only when compressed must fit as a dead letter, so weir compresses where it can.
// The fallback is not LZ4, since franz-go tries that out in each new client, with megabytes of buffers.
var apacheKafka = serviceLimits{
	codecs: []kgo.CompressionCodec{kgo.ZstdCompression(), kgo.SnappyCompression()}, requestBytes: maxWireBytes, metadataSize: defaultMetadataSize,
}

// Event Hubs closes the connection at a larger request, and throttles more than four commits a second.
var eventHubs = serviceLimits{
	codecs: []kgo.CompressionCodec{kgo.NoCompression()}, requestBytes: 1_046_000, metadataSize: 1024, commitGap: 250 * time.Millisecond,
	retention: 24 * time.Hour,
}

var eventHubsDomains = []string{".servicebus.windows.net", ".servicebus.chinacloudapi.cn", ".servicebus.usgovcloudapi.net"}

// limitsAt recognises a service by the host name in an address.
func limitsAt(address string) serviceLimits {
	host, _, _ := net.SplitHostPort(address) // the URL's parser has checked it
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	if slices.ContainsFunc(eventHubsDomains, func(domain string) bool { return strings.HasSuffix(host, domain) }) {
		return eventHubs
	}
	return apacheKafka
}
