package member

import (
	"hash/crc32"
	"math"
	"strconv"

	"github.com/weir/weir/broker"
)

// A Report must fit in a heartbeat however many topics a pattern has, so these limit what it lists.
const (
	// MaxActive is the most claims in Motion.Active of a pattern.
	MaxActive = 1000

	// MaxLogs is the most logs in ParkingReport.Logs of a pattern, which lists only those with keys.
	// The others are added up under the number OtherLogs.
	MaxLogs   = 100
	OtherLogs = -1
)

// NumberInPattern returns the number that stands for a partition in the Motion and the ParkingReport of a pattern,
// whose topics have partitions of the same number. It is a hash, since the names would not fit.
func NumberInPattern(topic string, partition int32) int32 {
	return int32(crc32.ChecksumIEEE([]byte(topic+":"+strconv.Itoa(int(partition)))) & math.MaxInt32)
}

// MayCover reports whether the report is about a topic, or about a pattern, which may have that topic.
func (t *TopicReport) MayCover(topic string) bool {
	_, isPattern := broker.PatternIn(t.Topic)
	return isPattern || t.Topic == topic
}
